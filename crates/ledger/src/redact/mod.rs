//! The one redactor for all text that is sent to a judge, stored or logged.
//!
//! Redact before truncating: a truncated secret no longer matches its pattern.

mod assignment;
mod name;
mod patterns;
mod scan;
mod value;
mod vendor;

use std::{
    borrow::Cow,
    env,
    ffi::{OsStr, OsString},
    fmt,
    ops::Range,
    sync::LazyLock,
};

use self::name::{Name, Strength};

/// The replacement for a secret.
pub const REDACTED: &str = "[REDACTED]";

/// A shorter exact secret would match ordinary words, and is ignored.
const EXACT_BYTES_MIN: usize = 6;
/// Text that still has a match after this many passes is replaced entirely.
const PASSES_MAX: usize = 8;
/// Placeholder passwords of development setups, which are also ordinary words.
const DEFAULT_PASSWORDS: [&str; 5] = ["password", "postgres", "secret", "example", "testing"];

/// The values of this process's variables that have a secret's name, read on first use.
static ENVIRONMENT_SECRETS: LazyLock<Vec<Box<str>>> = LazyLock::new(|| {
    let mut secrets = Vec::new();
    for (name, value) in env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && Name::parse(name, "").is_some_and(|name| name.strength >= Strength::Strong)
            && !value::is_ordinary_word(value)
            && !value::is_path(value)
            && !DEFAULT_PASSWORDS.contains(&value)
        {
            secrets.extend(list_encodings(value));
        }
    }
    secrets
});

/// Replaces credentials with [`REDACTED`]: those with a known format or name, and the values of
/// this process's environment variables that have a secret's name. It is idempotent, and borrows
/// `text` if it has no secret.
///
/// ```
/// # use flowledger_ledger::redact::redact;
/// assert_eq!(redact("deploy --token plum42 now"), "deploy --token [REDACTED] now");
/// assert_eq!(redact("Fix the token parser"), "Fix the token parser");
/// ```
pub fn redact(text: &str) -> Cow<'_, str> {
    Redactor::default().redact(text)
}

/// Redacts what [`redact`] does, and exact values that are known to be secret.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Values that no child process inherits.
    exact: Vec<Box<str>>,
    /// Values that a child process inherits only on request.
    withheld: Vec<OsString>,
    withheld_encodings: Vec<Box<str>>,
}

impl Redactor {
    /// Also redacts every occurrence of `secret`, including its JSON-escaped and percent-encoded
    /// forms and each of its lines. A secret of under six bytes is ignored.
    #[must_use]
    pub fn with_secret(mut self, secret: &str) -> Self {
        self.exact.extend(list_encodings(secret));
        self
    }

    /// Also redacts `value`, and keeps any environment variable that has it from child processes.
    #[must_use]
    pub fn withholding(mut self, value: Option<OsString>) -> Self {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.withheld_encodings.extend(list_encodings(&value.to_string_lossy()));
            self.withheld.push(value);
        }
        self
    }

    /// Replaces every secret with [`REDACTED`]. Borrows if there is none.
    pub fn redact<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut text = Cow::Borrowed(text);
        // A replacement changes the context of its neighbours, so repeat until nothing matches.
        for _ in 0..PASSES_MAX {
            let secrets = self.find_secrets(&text);
            if secrets.is_empty() {
                return text;
            }
            text = Cow::Owned(replace_ranges(&text, secrets));
        }
        Cow::Owned(REDACTED.to_owned())
    }

    fn find_secrets(&self, text: &str) -> Vec<Range<usize>> {
        let mut secrets = scan::find_secrets(text);
        for known in [&self.exact, &self.withheld_encodings, &*ENVIRONMENT_SECRETS] {
            for secret in known.iter().filter(|secret| text.contains(&***secret)) {
                let matches = text.match_indices(&**secret);
                secrets.extend(matches.map(|(start, found)| start..start + found.len()));
            }
        }
        secrets.retain(|range| !range.is_empty() && !is_inside_marker(text, range));
        secrets
    }

    /// Whether an environment variable is to be kept from code that an agent wrote.
    pub fn withholds(&self, name: &OsStr, value: &OsStr) -> bool {
        let (name, text) = (name.to_string_lossy(), value.to_string_lossy());
        self.withheld.iter().any(|withheld| withheld == value)
            || name::is_sensitive_variable(&name)
            || self.knows(&text)
            || !scan::find_secrets(&format!("{name}={text}")).is_empty()
    }

    /// Whether `text` contains a secret given to [`Self::with_secret`].
    pub fn knows(&self, text: &str) -> bool {
        self.exact.iter().any(|secret| text.contains(&**secret))
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

/// The forms in which a program is likely to print `secret`.
fn list_encodings(secret: &str) -> Vec<Box<str>> {
    let secret = secret.trim();
    if secret.len() < EXACT_BYTES_MIN {
        return Vec::new();
    }
    let json = serde_json::Value::from(secret).to_string();
    let percent_encode = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let percent_encoded: String = secret.bytes().map(percent_encode).collect();
    let lines = secret.lines().map(str::trim).filter(|line| line.len() >= EXACT_BYTES_MIN);
    let forms = [secret, &json[1..json.len() - 1], &percent_encoded].into_iter().chain(lines);
    let mut forms: Vec<Box<str>> = forms.map(Into::into).collect();
    forms.sort_unstable();
    forms.dedup();
    forms
}

fn is_inside_marker(text: &str, range: &Range<usize>) -> bool {
    (range.end.saturating_sub(REDACTED.len())..=range.start)
        .any(|start| text.as_bytes()[start..].starts_with(REDACTED.as_bytes()))
}

fn replace_ranges(text: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_by_key(|range| range.start);
    let mut redacted = String::with_capacity(text.len());
    let mut copied_bytes = 0;
    for range in ranges {
        if range.start >= copied_bytes {
            redacted.push_str(&text[copied_bytes..range.start]);
            redacted.push_str(REDACTED);
        }
        copied_bytes = copied_bytes.max(range.end);
    }
    redacted.push_str(&text[copied_bytes..]);
    redacted
}
