//! Secrets that a regular expression describes. Each is compiled when its cue is first seen.

use std::{ops::Range, sync::OnceLock};

use regex::Regex;

use super::value;

/// Fragments that the patterns refer to by name.
const FRAGMENTS: [(&str, &str); 7] = [
    // A quote, however many times JSON has escaped it.
    ("{QUOTE}", r#"(?:\\*["'])"#),
    ("{ARGUMENT}", r#"(?<secret>"[^"\n]+"|'[^'\n]+'|[^\s"'-][^\s"']*)"#),
    ("{OPTIONS}", r"(?:[ \t]+[^\s|;&]+)*?[ \t]+"),
    ("{CREDENTIAL}", r"[A-Za-z0-9._~+/=:-]*[A-Za-z0-9_~+/=-]"),
    ("{PEM_LABEL}", r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"),
    ("{PEM_BREAK}", r"(?:\s|\\+[nr])+[+-]?"),
    ("{BASE64}", r"[A-Za-z0-9+/=]"),
];

pub(super) struct Pattern {
    /// Every match contains one of these, in either case.
    pub cues: &'static [&'static str],
    source: &'static str,
    /// Tests the group `secret` or `tested`, to reject ordinary text of the same form.
    is_secret: fn(&str) -> bool,
    regex: OnceLock<Regex>,
}

/// Each match is replaced entirely, or only its group `secret` if it has one.
pub(super) static PATTERNS: [Pattern; 23] = [
    // A private key: complete, without its end, without its beginning.
    Pattern::new(
        &["-----BEGIN"],
        r"-----BEGIN {PEM_LABEL}(?:(?:-{0,4}[^-])*-{5,6}END {PEM_LABEL}|(?:{PEM_BREAK}{BASE64}{16,})*)",
    ),
    Pattern::new(
        &["-----END"],
        r"(?:{BASE64}{60}{BASE64}*{PEM_BREAK})+(?:{BASE64}+{PEM_BREAK})?-----END {PEM_LABEL}",
    ),
    // The same in base64, as in a kubeconfig file; and PuTTY's format.
    Pattern::new(&["LS0tLS1CRUdJTi"], r"LS0tLS1CRUdJTi{BASE64}{20,}"),
    Pattern::new(&["Private-Lines"], r"Private-Lines: [0-9]+(?<secret>(?:{PEM_BREAK}{BASE64}{16,})+)"),
    Pattern::new(&["eyJ"], r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_.-]*"),
    Pattern::new(&["bearer"], r"(?i-u:bearer)[ \t]+(?<tested>{CREDENTIAL})").testing(is_credential),
    Pattern::new(&["basic "], r"Basic (?<secret>{BASE64}{12,})").testing(value::is_generated),
    Pattern::new(
        &["authorization"],
        r"(?i-u:authorization)(?:{QUOTE}?\]?\s*[:=]|{QUOTE},)\s*{QUOTE}?(?<secret>(?i-u:digest|oauth|aws4-hmac-sha256) [^\r\n=]+=[^\r\n]+|(?:[A-Za-z-]+ +)?{CREDENTIAL})",
    )
    .testing(is_authorization),
    Pattern::new(
        &["cookie"],
        r#"(?i-u:cookie)(?:{QUOTE}?: *|[ =]){QUOTE}?(?<secret>[^\s="']+=[^\r\n"']+)"#,
    ),
    // The user and password of a URL. A password may contain a slash; a port is no password.
    Pattern::new(&["://"], r#"://(?<secret>[^\s/"]+|[^\s/:@"]*:[0-9]*[^\s/@"0-9][^\s@"]*)@"#)
        .testing(|user| user != "git"),
    // The connection strings of Go's MySQL driver and of Oracle.
    Pattern::new(&["@tcp(", "jdbc:oracle"], r"(?:[A-Za-z0-9_]:|thin:[A-Za-z0-9_]+/)(?<secret>[^\s:@]+)@(?:tcp\(|//|[A-Za-z0-9.-]+:[0-9])"),
    // Webhook and bot URLs, whose path is the credential.
    Pattern::new(
        &["hooks.slack", "/webhook", "telegram.org"],
        r"(?:hooks\.slack\.com/[a-z]+/|discord(?:app)?\.com/api/webhooks/|office\.com/webhookb2/|telegram\.org/bot)(?<secret>[A-Za-z0-9_/@:-]{16,})",
    ),
    Pattern::new(&[" -u", " --user", " --proxy-user"], r#" (?:-[uU] ?|--(?:proxy-)?user[ =]){QUOTE}?[^\s:"']+:(?<secret>[^\s"']+)"#)
        .testing(|password| !password.bytes().all(|byte| byte.is_ascii_digit()) || password.len() > 5),
    // Programs whose short option takes a password. MySQL's value follows without a space.
    Pattern::new(&["mysql", "mariadb"], r"(?:mysql|mariadb)[a-z-]*{OPTIONS}-p{ARGUMENT}"),
    Pattern::new(
        &["sshpass", "docker login", "podman login", "az login", "oc login", "registry login", "mongo", "sqlcmd", "redis-cli", "ldap"],
        r"(?:sshpass[ \t]+-p|(?:(?:docker|podman|az|oc|registry) login|mongo[a-z]*){OPTIONS}-p|sqlcmd{OPTIONS}-P|redis-cli{OPTIONS}-a|ldap[a-z]+{OPTIONS}-w)[ \t]*{ARGUMENT}",
    ),
    Pattern::new(
        &["machine", "default login"],
        r"(?:machine\s+\S+\s+(?:(?:login|account|port)\s+\S+\s+)+|machine\s+\S+\.\S+\s+|default login \S+ )password\s+{ARGUMENT}",
    ),
    Pattern::new(&["identified "], r#"(?i-u:identified (?:with [a-z0-9_]+ )?by) (?<secret>'[^'\n]+'|"[^"\n]+")"#),
    Pattern::new(
        &["htpasswd", "smbclient", "zip -P", "openssl ", "vault login"],
        r"(?:htpasswd -[A-Za-z]*b[A-Za-z]* \S+ \S+ |smbclient{OPTIONS}-U ?[^\s%]+%|zip -P |openssl{OPTIONS}-k |vault login ){ARGUMENT}",
    )
    .testing(value::is_mixed),
    Pattern::new(&["chpasswd"], r#":(?<secret>[^\s:"']+){QUOTE}? *\| *(?:sudo )?chpasswd"#),
    // A prompt with its answer, and the pair of a user and a password in source code.
    Pattern::new(
        &["password for ", "passphrase for ", "auth=("],
        r"(?:(?i-u:pass(?:word|phrase)) for [^\n]+?: |auth=\([^,()\n]+, *){ARGUMENT}",
    )
    .testing(value::is_mixed),
    // JSON inside a URL or HTML.
    Pattern::new(
        &["%22%3A", "&quot;:"],
        r"(?i-u:password|secret|token|api_?key)(?:%22%3A%22|&quot;: ?&quot;)(?<secret>\S+?)(?:%22|&quot;)",
    ),
    // Password hashes, as in `/etc/shadow` and `.htpasswd`.
    Pattern::new(
        &["$2a", "$2b", "$2y", "$5$", "$6$", "$y$", "$apr1", "$argon2"],
        r"\$(?:2[aby]|[56y]|apr1|argon2i?d?)\$[A-Za-z0-9./$=,+]{20,}",
    ),
    // A line of `.pgpass`.
    Pattern::new(&[":5432:", ":*:"], r"(?m)^[+-]?[^\s:]+:(?:5432|\*):[^\s:]+:[^\s:]+:(?<secret>\S+)"),
];

impl Pattern {
    const fn new(cues: &'static [&'static str], source: &'static str) -> Self {
        Self { cues, source, is_secret: |_| true, regex: OnceLock::new() }
    }

    const fn testing(mut self, is_secret: fn(&str) -> bool) -> Self {
        self.is_secret = is_secret;
        self
    }

    /// Appends the range of each secret in `text` to `secrets`.
    pub(super) fn find_all(&self, text: &str, secrets: &mut Vec<Range<usize>>) {
        let regex = self.regex.get_or_init(|| {
            let expand = |source: String, (name, fragment)| source.replace(name, fragment);
            let source = FRAGMENTS.into_iter().fold(self.source.to_owned(), expand);
            Regex::new(&source).expect("patterns in the source are valid")
        });
        for captures in regex.captures_iter(text) {
            let secret = captures.name("secret").unwrap_or(captures.get_match());
            let range = trim_quotes(secret);
            let tested = captures.name("tested").map_or(&text[range.clone()], |it| it.as_str());
            if !value::is_placeholder(tested) && (self.is_secret)(tested) {
                secrets.push(range);
            }
        }
    }
}

fn trim_quotes(value: regex::Match<'_>) -> Range<usize> {
    let quoting = ['"', '\'', '\\'];
    let trimmed = value.as_str().trim_start_matches(quoting);
    let start = value.end() - trimmed.len();
    start..start + trimmed.trim_end_matches(quoting).len()
}

/// Whether `word` after an authentication scheme is a credential, unlike `auth` in `bearer auth`.
fn is_credential(word: &str) -> bool {
    word.len() >= 20 || value::is_mixed(word) || word.contains(['.', '_', '='])
}

fn is_authorization(header: &str) -> bool {
    let schemes = ["basic", "bearer", "token", "apikey", "api-key", "key", "bot", "negotiate"];
    match header.split_once(' ') {
        Some((scheme, credential)) if value::contains_word(&schemes, scheme) => {
            !value::is_ordinary_word(credential)
                && !value::contains_word(&["token", "auth"], credential)
        }
        _ => header.split(' ').any(is_credential),
    }
}
