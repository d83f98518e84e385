//! Classifies identifiers such as `DB_PASSWORD`, `apiKey` and `token_count`.

use super::value::contains_word;

/// Every name that [`Name::parse`] accepts contains one of these, in either case.
pub(super) const CUES: &[&str] = &[
    "pass",
    "pwd",
    "_pw",
    "secret",
    "token",
    "key",
    "auth",
    "credential",
    "creds",
    "sig",
    "_pat",
    "sessid",
    "bearer",
    "mnemonic",
    "rootpw",
    "pw=",
    "pw:",
    "psk",
    "jwt",
    "salt",
    "cookie",
];

/// A longer identifier is data.
const NAME_BYTES_MAX: usize = 128;

/// These also count at the end of a longer word, as in `PGPASSWORD`.
const SUFFIXES: [(&str, Strength); 18] = [
    ("password", Strength::Password),
    ("passwd", Strength::Password),
    ("passphrase", Strength::Password),
    ("passcode", Strength::Password),
    ("sshpass", Strength::Password),
    ("storepass", Strength::Password),
    ("keypass", Strength::Password),
    ("requirepass", Strength::Password),
    ("rootpw", Strength::Password),
    ("dbpass", Strength::Password),
    ("secret", Strength::Strong),
    ("token", Strength::Strong),
    ("apikey", Strength::Strong),
    ("accesskey", Strength::Strong),
    ("secretkey", Strength::Strong),
    ("privatekey", Strength::Strong),
    ("credential", Strength::Strong),
    ("sessid", Strength::Strong),
];
const WEAK_KEYWORDS: &[&str] = &[
    "auth",
    "sig",
    "signature",
    "bearer",
    "jwt",
    "salt",
    "cookie",
    "secrets",
    "keys",
    "tokens",
    "passwords",
];
/// Before `key`, these make it a secret.
const SECRET_KEY_KINDS: &[&str] = &[
    "api",
    "access",
    "account",
    "private",
    "secret",
    "signing",
    "encryption",
    "master",
    "license",
    "client",
    "auth",
    "app",
    "subscription",
    "shared",
    "preshared",
    "service",
    "deploy",
    "hmac",
];
/// Before `key`, `token` or `pass`, these make it no secret.
const PUBLIC_KINDS: &[&str] = &[
    "public",
    "pub",
    "primary",
    "foreign",
    "sort",
    "partition",
    "cache",
    "config",
    "idempotency",
    "row",
    "map",
    "hot",
    "page",
    "next",
    "eos",
    "bos",
    "pad",
    "unk",
    "first",
    "second",
    "render",
    "num",
    "max",
    "unexpected",
    "expected",
    "test",
    "tests",
    "should",
    "can",
    "no",
];
/// After the keyword, these make the value a fact about a secret and not the secret.
const ATTRIBUTES: &[&str] = &[
    "file", "path", "dir", "url", "uri", "endpoint", "name", "id", "ids", "type", "kind", "count",
    "len", "length", "size", "limit", "max", "min", "expiry", "expires", "ttl", "timeout", "env",
    "var", "variable", "stdin", "sock", "mode", "method", "enabled", "required", "policy", "usage",
    "budget", "error", "rate", "provider", "helper", "header", "prefix", "format", "ref", "arn",
];
/// After the keyword, these leave the value a secret.
const VARIANTS: &[&str] = &[
    "key",
    "base",
    "value",
    "data",
    "string",
    "hash",
    "b",
    "hex",
    "prod",
    "production",
    "live",
    "test",
    "dev",
    "staging",
    "old",
    "new",
];

/// How certain it is that a name's value is secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    /// Only a value that looks generated is secret: `key`, `auth`.
    Weak,
    /// `api_key`, `secret`.
    Strong,
    /// A person chooses the value, so it may look like a word.
    Password,
}

/// An identifier that names a secret.
pub(super) struct Name {
    pub strength: Strength,
    /// The offset of the keyword in the identifier.
    pub keyword_offset: usize,
    /// Whether it has several words, and so is not prose.
    pub is_compound: bool,
}

impl Name {
    /// `previous_word` qualifies an identifier of one word, as in `API key`.
    pub(super) fn parse(identifier: &str, previous_word: &str) -> Option<Self> {
        if identifier.len() > NAME_BYTES_MAX {
            return None;
        }
        let is_constant = !identifier.bytes().any(|byte| byte.is_ascii_lowercase());
        let mut name: Option<Self> = None;
        let mut previous = None;
        for (offset, word) in split_words(identifier) {
            let qualifier = previous.map_or(previous_word, |(_, word)| word);
            let keyword = classify_word(word, qualifier, previous.is_some(), is_constant);
            match (&mut name, keyword) {
                (Some(name), Some((_, strength))) => name.strength = name.strength.max(strength),
                (None, Some((suffix_offset, strength))) => {
                    let kind = previous.filter(|(_, kind)| {
                        word.eq_ignore_ascii_case("key") && contains_word(SECRET_KEY_KINDS, kind)
                    });
                    let keyword_offset = kind.map_or(offset + suffix_offset, |(offset, _)| offset);
                    name = Some(Self { strength, keyword_offset, is_compound: false });
                }
                (Some(_), None) if contains_word(ATTRIBUTES, word) => name = None,
                (Some(name), None) => {
                    let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
                    // `API_TOKEN_GITHUB` is a token, but `APP_AUTH_BACKEND` is no credential.
                    let has_suffix =
                        || split_words(identifier).any(|(_, word)| find_suffix(word).is_some());
                    if !(is_constant && has_suffix())
                        && !is_number
                        && !contains_word(VARIANTS, word)
                    {
                        name.strength = Strength::Weak;
                    }
                }
                (None, None) => {}
            }
            previous = Some((offset, word));
        }
        let is_compound = split_words(identifier).nth(1).is_some();
        name.map(|name| Self { is_compound: is_compound || name.keyword_offset > 0, ..name })
    }
}

/// Whether an environment variable holds a secret or leads to one, as `TOKEN_FILE` does.
pub(super) fn is_sensitive_variable(identifier: &str) -> bool {
    let is_strong = |identifier: &str| {
        Name::parse(identifier, "").is_some_and(|name| name.strength >= Strength::Strong)
    };
    identifier.ends_with("_KEY")
        || is_strong(identifier)
        || identifier.rsplit_once('_').is_some_and(|(stem, attribute)| {
            is_strong(stem) && contains_word(&["file", "path", "id", "url"], attribute)
        })
}

/// The offset of the keyword in `word`, and its strength.
fn classify_word(
    word: &str,
    qualifier: &str,
    is_qualified: bool,
    is_constant: bool,
) -> Option<(usize, Strength)> {
    let is = |keywords: &[&str]| contains_word(keywords, word);
    let is_public = || contains_word(PUBLIC_KINDS, qualifier);
    if let Some((offset, strength)) = find_suffix(word) {
        let is_lexical = word[offset..].eq_ignore_ascii_case("token") && is_public();
        return Some((offset, if is_lexical { Strength::Weak } else { strength }));
    }
    let is_variable = is_qualified && is_constant;
    let is_joined_constant = || is_constant && (word.ends_with("PASS") || word.ends_with("KEY"));
    let strength = if is(&["key"]) {
        let is_secret = contains_word(SECRET_KEY_KINDS, qualifier) || is_variable;
        (!is_public()).then_some(if is_secret { Strength::Strong } else { Strength::Weak })?
    } else if is(&["pass", "pwd", "pw"]) {
        if is_qualified && !is_public() { Strength::Password } else { Strength::Weak }
    } else if is(&["credentials", "creds", "mnemonic", "psk"])
        || is(&["auth", "pat", "cookie", "salt", "jwt"]) && is_variable
    {
        Strength::Strong
    } else if is(WEAK_KEYWORDS) || is_joined_constant() {
        Strength::Weak
    } else {
        return None;
    };
    Some((0, strength))
}

/// The offset and strength of the entry of [`SUFFIXES`] that ends `word`.
fn find_suffix(word: &str) -> Option<(usize, Strength)> {
    SUFFIXES.into_iter().find_map(|(suffix, strength)| {
        let offset = word.len().checked_sub(suffix.len())?;
        word.get(offset..)?.eq_ignore_ascii_case(suffix).then_some((offset, strength))
    })
}

/// The words of a snake_case, kebab-case or camelCase identifier, each with its offset.
fn split_words(identifier: &str) -> impl Iterator<Item = (usize, &str)> {
    let bytes = identifier.as_bytes();
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + bytes[end..].iter().position(u8::is_ascii_alphanumeric)?;
        let is_boundary = |&index: &usize| match (bytes[index - 1], bytes[index]) {
            (b'a'..=b'z', b'A'..=b'Z') | (b'A'..=b'Z' | b'a'..=b'z', b'0'..=b'9') => true,
            (b'0'..=b'9', next) => !next.is_ascii_digit(),
            (_, next) => !next.is_ascii_alphanumeric(),
        };
        end = (start + 1..bytes.len()).find(is_boundary).unwrap_or(bytes.len());
        Some((start, &identifier[start..end]))
    })
}
