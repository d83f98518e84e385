//! Classifies the text that follows a secret's name.

use super::REDACTED;

/// Words that follow a secret's name in prose, error messages, test output and type annotations.
const ORDINARY_WORDS: &[&str] = &[
    "ok",
    "pass",
    "passed",
    "fail",
    "failed",
    "error",
    "skipped",
    "ignored",
    "true",
    "false",
    "yes",
    "no",
    "on",
    "off",
    "null",
    "nil",
    "none",
    "undefined",
    "string",
    "str",
    "bool",
    "int",
    "bytes",
    "number",
    "required",
    "optional",
    "missing",
    "invalid",
    "incorrect",
    "expired",
    "empty",
    "unset",
    "set",
    "denied",
    "rejected",
    "revoked",
    "enabled",
    "disabled",
    "unknown",
    "not",
    "too",
    "must",
    "cannot",
    "expected",
    "unexpected",
    "is",
    "was",
    "a",
    "an",
    "the",
    "to",
    "for",
    "in",
    "and",
    "or",
    "with",
    "from",
    "when",
    "flag",
    "flags",
    "option",
    "options",
    "argument",
    "parameter",
    "value",
    "support",
    "handling",
    "parsing",
    "validation",
    "fix",
    "add",
    "update",
    "remove",
    "use",
    "check",
    "permission",
    "include",
    "same-origin",
    "omit",
    "write",
    "read",
    "self",
    "await",
    "new",
];
/// Technical terms that contain a digit.
const TERM_PREFIXES: &[&str] = &[
    "argon2", "sha1", "sha2", "sha3", "sha5", "sha-", "md5", "pbkdf2", "base32", "base64", "utf",
    "oauth", "ed25519", "x509", "aes", "rsa", "hs256", "rs256", "es256", "i18n", "e2e", "2fa",
    "rfc", "http",
];

pub(super) fn contains_word(words: &[&str], word: &str) -> bool {
    words.iter().any(|listed| listed.eq_ignore_ascii_case(word))
}

pub(super) fn is_ordinary_word(value: &str) -> bool {
    contains_word(ORDINARY_WORDS, trim_punctuation(value))
}

pub(super) fn trim_punctuation(value: &str) -> &str {
    value.trim_end_matches(['.', ':', '?', '!', ')', ']', '`'])
}

/// Whether `value` is a mask, a template or a reference to a variable.
pub(super) fn is_placeholder(value: &str) -> bool {
    let is_variable = |name: &str| {
        !name.starts_with(|first: char| first.is_ascii_digit())
            && (name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
                || name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_')))
    };
    value.starts_with(REDACTED)
        || !value.chars().any(char::is_alphanumeric)
        || ["${", "$(", "{{"].iter().any(|opening| value.starts_with(opening))
        || value.starts_with('<') && value.ends_with('>')
        || value.strip_prefix('$').is_some_and(is_variable)
        || is_ordinary_word(value)
}

pub(super) fn is_path(value: &str) -> bool {
    ["/", "./", "../", "~/"].iter().any(|root| value.starts_with(root))
        && (value.contains('.') || value.matches('/').count() > 1 || !is_generated(value))
        && !value.contains(['+', '='])
}

/// Whether `value` is source code or a location: a call, a path, a generic type or a URL.
pub(super) fn is_expression(value: &str) -> bool {
    let is_identifier = |text: &str| {
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:&!".contains(&byte))
    };
    let callee = value.split_once(['(', '[', '<']).map(|(callee, _)| callee);
    callee.is_some_and(|callee| is_identifier(callee) && !is_generated(callee))
        || value.starts_with("self.")
        || value.starts_with("this.")
        || value.contains("::")
        || value.contains("://")
        || is_path(value)
        || value.starts_with('&') && is_identifier(value)
}

/// Whether `value` mixes letters with digits or symbols, unlike a word, a number or a term.
pub(super) fn is_mixed(value: &str) -> bool {
    let value = trim_punctuation(value);
    let is_term = || {
        TERM_PREFIXES.iter().any(|term| {
            value.get(..term.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(term))
        })
    };
    let is_file_name = || {
        let extension = value.split_once('.').and_then(|(_, rest)| rest.split(':').next());
        extension.is_some_and(|extension| {
            (1..=4).contains(&extension.len())
                && extension.bytes().all(|it| it.is_ascii_lowercase())
        })
    };
    let is_mixed = value.len() >= 6
        && value.bytes().any(|byte| byte.is_ascii_digit() || b"!@#$%^*+=".contains(&byte))
        && value.chars().filter(|letter| letter.is_alphabetic()).count() >= 2;
    is_mixed && !is_term() && !is_file_name() || is_generated(value)
}

/// Whether `value` alternates between digits, capitals and small letters as random text does.
pub(super) fn is_generated(value: &str) -> bool {
    let is_transition = |pair: &&[u8; 2]| match **pair {
        [b'0'..=b'9', next] => next.is_ascii_alphabetic(),
        [previous, b'0'..=b'9'] => previous.is_ascii_alphabetic(),
        [previous, next] => previous.is_ascii_alphabetic() && next.is_ascii_uppercase(),
    };
    let has_digit = value.bytes().any(|byte| byte.is_ascii_digit());
    // Without a digit, a run of five small letters is a word of a camelCase identifier.
    let is_letter_mix = || {
        let runs = value.split(|letter: char| !letter.is_ascii_lowercase());
        runs.map(str::len).max().is_some_and(|longest| (1..5).contains(&longest))
    };
    let count = value.as_bytes().array_windows().filter(is_transition).count();
    value.len() >= 8
        && count >= 3
        && (has_digit || is_letter_mix())
        && count * 4 >= value.len().min(32)
}
