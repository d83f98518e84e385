use std::{borrow::Cow, env, process::Command};

use flowledger_ledger::redact::{Redactor, redact};
use proptest::prelude::*;

#[test]
fn a_secret_is_replaced_and_its_surroundings_stay() {
    for (text, clean) in [
        ("DB_PASSWORD=plum42 next", "DB_[REDACTED] next"),
        ("auth: bearer abc.def", "auth: [REDACTED]"),
        (r#"{"password": "plum 42", "port": 1}"#, r#"{"password": "[REDACTED]", "port": 1}"#),
        (r#"{\"apiKey\":\"plum42\",\"a\":1}"#, r#"{\"apiKey\":\"[REDACTED]\",\"a\":1}"#),
        ("{'client_secret': 'plum42'}", "{'client_secret': '[REDACTED]'}"),
        (r#"env["API_TOKEN"] = "plum42""#, r#"env["API_TOKEN"] = "[REDACTED]""#),
        ("AWS_SECRET_ACCESS_KEY=plum/42+x make", "AWS_[REDACTED] make"),
        ("password = \"plum 42\"\nport = 1", "[REDACTED]\nport = 1"),
        (r"TOKEN=pl\um\nPASSWORD = plum42\nnext", r"[REDACTED]\n[REDACTED]\nnext"),
        ("deploy --token plum42 --fast", "deploy --token [REDACTED] --fast"),
        (r#"["--api-key", "plum42"]"#, r#"["--api-key", "[REDACTED]"]"#),
        ("curl -u ann:plum42 host", "curl -u ann:[REDACTED] host"),
        ("postgres://ann:pl@um42@db/app", "postgres://[REDACTED]@db/app"),
        ("postgres://ann:pl/um42@db/app", "postgres://[REDACTED]@db/app"),
        ("Authorization: Basic YW5uOnBsdW0=", "Authorization: [REDACTED]"),
        ("Cookie: sid=plum42; a=b\nnext", "Cookie: [REDACTED]\nnext"),
        ("<password>plum42</password>", "<password>[REDACTED]</password>"),
        (r"keys:\nsk-ant-plum42plum42", r"keys:\n[REDACTED]"),
        ("ghp_plum42plum42 glpat-plum42plum42", "[REDACTED] [REDACTED]"),
        ("xoxb-42-plum42plum42, AKIAPLUM42PLUM42PLUM", "[REDACTED], [REDACTED]"),
        ("id eyJhbGciOiJub25lIn0.eyJzdWIiOiJhbm4ifQ.cGx1bQ", "id [REDACTED]"),
    ] {
        assert_eq!(redact(text), clean);
        assert_eq!(redact(clean), clean);
    }
}

#[test]
fn a_private_key_goes_even_when_one_end_is_missing() {
    let line = "cGx1bTQy".repeat(8);
    let (begin, end) = ("-----BEGIN RSA PRIVATE KEY-----", "-----END RSA PRIVATE KEY-----");
    for key in [
        format!("{begin}\nProc-Type: 4,ENCRYPTED\n\n{line}\nQQ==\n{end}"),
        format!("{begin}\\n{line}\\n{end}"),
        format!("{begin}\n-{line}\n-{end}"),
        format!("{begin}\r\n{line}\r\n{line}"),
        format!("{line}\n{line}\nQQ==\n{end}"),
    ] {
        assert_eq!(redact(&format!("key {key}\n2 failed")), "key [REDACTED]\n2 failed");
    }
}

#[test]
fn ordinary_output_is_left_alone() {
    for text in [
        "test token::expires ... FAILED",
        "token_expiry: FAILED",
        "the task-board-verification step and disk-usage-report",
        r#"{"max_tokens": 100, "inputTokens": 5}"#,
        "http://localhost:8080/@scope/pkg",
        "login --token --verbose",
    ] {
        assert_eq!(redact(text), text);
    }
}

#[test]
fn a_known_secret_goes_whatever_its_shape() {
    let redactor = Redactor::default().with_secret("ripe plum\n").with_secret("a");
    assert_eq!(redactor.redact("a ripe plum fell"), "a [REDACTED] fell");
    assert!(!format!("{redactor:?}").contains("plum"));
}

proptest! {
    #[test]
    fn an_assigned_value_never_survives(before in "[ -~é\n]{0,30}", after in "\\PC{0,30}") {
        let text = format!("{before} ; password=plum42 {after}");
        prop_assert!(!redact(&text).contains("plum42"));
    }
}

const SECRET: &str = "Zq1x7Lm2Pw9";

/// `@@` stands for the secret.
const SECRET_FORMS: &str = r#"
DB_PASS=@@
MYSQL_PWD=@@
export STRIPE_KEY="@@"
declare -x SMTP_PW='@@'
PGPASSWORD=@@ psql
SSHPASS=@@ sshpass -e ssh host
GITHUB_PAT=@@
REDIS_AUTH=@@
SECRET_KEY_BASE=@@
API_KEY_2=@@
API_TOKEN ?= @@
ENV DB_PASSWORD @@
DB_PASSWORD=a,b;c@@
mysql -uroot -p@@ app
mysqldump -h db -p'@@' app
sshpass -p @@ ssh host
docker login -u ann -p @@ registry.example
redis-cli -h cache -a @@ ping
mongosh -u ann -p @@
sqlcmd -S db -U sa -P @@
ldapsearch -x -w @@
curl -uann:@@ host
curl -H 'X-Api-Key: @@' host
curl --cookie "sid=@@" host
openssl rsa -passin pass:@@
java -Ddb.password=@@ -jar app.jar
keytool -password @@
aws configure set aws_secret_access_key @@
{"auth":"@@"}
{"key": "@@"}
{"Authorization": "Token @@"}
{"Cookie": "sid=@@"}
{"name": "DB_PASSWORD", "value": "@@"}
{\\\"dbPass\\\":\\\"@@\\\"}
machine host login user password @@
https://host.example/?key=@@
https://host.example/a?b=1&sig=@@&c=2
https://host.example/a?X-Amz-Signature=@@
https://host.example/cb#access_token=@@&state=1
https://host.example/?next=a%3Ftoken%3D@@
https://@@@host.example/repo.git
redis://:@@@cache:6379
ann:@@@tcp(db:3306)/app
jdbc:oracle:thin:ann/@@@//db:1521/app
Server=db;Uid=ann;Pwd=@@;
AccountName=a;AccountKey=@@==;
db:5432:app:ann:@@
//registry.example/:_authToken=@@
_auth = @@
client-key-data: @@
PRIVATE-TOKEN: @@
Ocp-Apim-Subscription-Key: @@
Proxy-Authorization: Digest username="ann", response="@@"
Set-Cookie: sid=@@; HttpOnly
PHPSESSID=@@
sent Bearer @@ to the host
<add key="Password" value="@@"/>
<apiKey>@@</apiKey>
const API_KEY: &str = "@@";
define('DB_PASSWORD', '@@');
login.setPassword("@@")
:password => '@@'
Config { token: "@@" }
CREATE USER ann IDENTIFIED BY '@@';
ALTER ROLE ann WITH PASSWORD '@@';
Log in with password @@ and deploy
the password is @@.
Use the API key @@ for staging
Incorrect API key provided: sk-proj-@@
invalid token @@
https://hooks.slack.com/services/T0001/B0001/@@
https://api.telegram.org/bot123456789:@@/getMe
ann:$2b$12$@@@@
SG.@@@@.@@
hvs.@@@@
dckr_pat_@@
hf_@@@@@@
AGE-SECRET-KEY-@@
LS0tLS1CRUdJTi@@@@
ENCRYPTION_SALT=@@
SESSION_COOKIE=@@
ADMINPASS=@@
API_KEYS=@@,other
pw=@@
STRIPE_KEY_LIVE=@@
psk="@@"
requirepass @@
keytool -storepass @@
htpasswd -b file ann @@
echo ann:@@ | chpasswd
unzip -P @@ a.zip
smbclient //host/share -U ann%@@
Password for user ann: @@
password=b"@@"
"api_keys": ["@@"]
get(url, auth=("ann", "@@"))
Deploy using key @@
<ns:password type="text">@@</ns:password>
<Password><![CDATA[@@]]></Password>
<password value="@@"/>
%22password%22%3A%22@@%22
| password | @@ |
**Password**: @@
"#;

const ORDINARY_TEXT: &str = r#"
Fix the token parser
Review bearer auth
Review Bearer token handling.
Fix auth: handle expired sessions
Fix login and password reset
Add --token flag to the CLI
Document the --password option
Rotate the API key for staging
Migrate password argon2id hashing
Password reset: add tests
Token refresh: retry on 401
Secret scanning: enable for all repositories
Basic authentication for the state machine login page
Authorization: check the roles
Review cookie handling in src/auth/token.rs:120
Train the sk-learn-pipeline on ASIA-PACIFIC data
SyntaxError: Unexpected token '<' at position 0
error: unexpected token: `else`
invalid token: signature has expired
invalid password: too short
password authentication failed for user "ann"
KeyError: 'user_id'
duplicate key value violates unique constraint "users_pkey"
missing secret: DB_PASSWORD
DB_PASSWORD: not set
the environment variable FLOWLEDGER_JUDGE_KEY must hold the judge's key
--- PASS: TestParse2 (0.00s)
PASS: test_sha256_digest
PASS src/token.test.ts
tests/test_auth.py::test_password_reset PASSED
test result: ok. 12 passed; 0 failed
pass=12 fail=0
max_tokens=4096 token_count=17 password_min_length=8
key=value sort_key=created_at cache_key=a1b2c3d4e5
PWD=/home/ann/app2
SSH_AUTH_SOCK=/tmp/ssh-Xa81Lq/agent.12
GIT_AUTHOR_NAME=Ann bypass=true monkey=banana42
TOKEN_FILE=/run/secrets/token
API_KEY=$API_KEY PASSWORD=${PASSWORD} TOKEN=<token> SECRET=****
npm_config_registry_fetch_retry_timeout=5
let token = lexer.next_token();
pub password: String,
self.token = next_char
passwd = HTTPPasswordMgr()
use header::{AUTHORIZATION, CACHE_CONTROL};
input_tokens=1200 keys=3
APP_AUTH_BACKEND=ldap SESSION_COOKIE_DOMAIN=example.com
TLS_PSK_WITH_AES_128_CCM => 0xc0a4,
missing key 550e8400-e29b-41d4-a716-446655440000
fn verify(token: &str, secret: Option<Secret>)
password = os.environ["DB_PASSWORD"]
{"key": "name", "auth": true, "token": null, "sessionId": "ses_4f9a2b7c1d"}
commit 3fe6aa0c9d1b4e7f8a2b5c6d7e8f9a0b1c2d3e4f
session=550e8400-e29b-41d4-a716-446655440000
mkdir -p build && ssh -p 2222 host && mysql -P3306 -p app
docker run -u 1000:1000 -p 8080:80 image
ssh://git@host.example/repo.git
Überprüfe den Schlüssel — token 解析器
"#;

#[test]
fn every_secret_form_is_redacted_idempotently() {
    let multiline = [
        "- name: DB_PASSWORD\n  value: @@",
        "password: |\n  @@",
        "machine host\n  login ann\n  password @@",
        "\x1b[3mpassword\x1b[0m\x1b[2m=\x1b[0m@@",
    ];
    let forms = SECRET_FORMS.trim().lines().chain(multiline);
    let leaks: Vec<_> = forms
        .map(|form| redact(&format!("first\n{}\nlast", form.replace("@@", SECRET))).into_owned())
        .filter(|text| text.contains(SECRET) || !text.ends_with("\nlast") || redact(text) != *text)
        .collect();
    assert_eq!(leaks, [""; 0]);
}

#[test]
fn a_password_that_is_a_word_is_redacted_in_configuration() {
    for text in [
        "db:\n  password: swordfish\n",
        "spring.datasource.password = swordfish",
        "passphrase: correct horse swordfish",
        "DB_PASS=swordfish",
        "Deploy with password: swordfish",
        "machine host login ann password swordfish",
        "mysql -pswordfish",
        r#"{"token": "swordfish"}"#,
    ] {
        assert!(!redact(text).contains("swordfish"), "{text}");
    }
}

#[test]
fn ordinary_text_is_borrowed() {
    let redacted = ORDINARY_TEXT.lines().map(redact);
    let changed: Vec<_> = redacted.filter(|text| matches!(text, Cow::Owned(_))).collect();
    assert_eq!(changed, [""; 0]);
}

#[test]
fn a_withheld_value_is_redacted_in_its_usual_encodings() {
    let redactor = Redactor::default().withholding(Some("ripe \"plum\"\nsecond line".into()));
    for text in
        [r#"ripe \"plum\"\nsecond line"#, "ripe%20%22plum%22%0Asecond%20line", "second line"]
    {
        assert_eq!(redactor.redact(text), "[REDACTED]");
    }
}

#[test]
fn variables_with_a_secret_name_or_value_are_withheld() {
    let withholds = |variable: &str| {
        let (name, value) = variable.split_once('=').unwrap();
        Redactor::default().withholds(name.as_ref(), value.as_ref())
    };
    for variable in ["DB_PASS=a", "MYSQL_PWD=a", "MAPS_KEY=a", "TOKEN_FILE=/a", "DB=pg://a:b@c"] {
        assert!(withholds(variable), "{variable}");
    }
    for variable in ["PWD=/tmp/.tmpA1b2C3", "PATH=/opt/token:/bin", "GIT_CONFIG_KEY_0=user.name"] {
        assert!(!withholds(variable), "{variable}");
    }
}

#[test]
fn values_of_secret_environment_variables_are_redacted() {
    if env::var_os("ORCHARD_PASS").is_some() {
        return assert_eq!(redact("a ripe plum, a green pear"), "a [REDACTED], a green pear");
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.arg("values_of_secret_environment_variables_are_redacted");
    child.env("ORCHARD_PASS", "ripe plum").env("ORCHARD_FRUIT", "green pear");
    let output = child.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

/// A quadratic scan of any of these would take minutes.
#[test]
fn repeated_cues_are_scanned_in_one_pass() {
    for unit in ["key=", "token=", "key:'", "_sk-", "a.token: b ", "key", "password "] {
        let text = format!("{}\nlast", unit.repeat(100_000));
        assert!(redact(&text).ends_with("\nlast"), "{unit}");
    }
}

proptest! {
    #[test]
    fn redaction_is_idempotent(
        text in r#"(password|token|_KEY|Bearer|sk-|--|[ =:"'\\\n<>,;?é]|://|@|plum42|\[REDACTED\]){0,24}"#,
    ) {
        let redactor = Redactor::default().with_secret("REDACT").with_secret("]plum42");
        let once = redactor.redact(&text);
        prop_assert_eq!(redactor.redact(&once), &*once);
    }
}
