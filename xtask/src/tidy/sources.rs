//! Rules about single files.

use regex_lite::Regex;

const LINES_MAX: usize = 500;

pub(super) struct Rules {
    impure: Regex,
    citation: Regex,
    personal_path: Regex,
    checkout: Option<String>,
}

impl Rules {
    pub(super) fn new(checkout: &str) -> Result<Self, regex_lite::Error> {
        Ok(Self {
            impure: Regex::new(concat!(
                r"\b(tokio|ractor|fs|Clock|ManualClock|SystemTime|Instant|getrandom|fastrand)\b",
                r"|\b(net|process|thread|env|rand)::|::now\b|\.(now|elapsed)\(",
                r"|\b(io|Folder|Place|Storage|Journal|Writer|RandomState|Uuid|e?print(ln)?!)(\W|$)",
                r"|\.(exists|try_exists|is_file|is_dir|canonicalize|metadata|read_dir|read_link)\(",
            ))?,
            citation: Regex::new(
                r"(^|[ (])[ABFJKVW][0-9]{1,2}([-),:.;' ]|$)|\b([Ii]ssues?|[Rr]ule|[Cc]ase) #?[0-9]+",
            )?,
            personal_path: Regex::new(r#"(^|[ (`"'=])/(home|Users|root|work)/"#)?,
            // A checkout right under the root, as in a container, has a name that fixtures use too.
            checkout: (checkout.matches('/').count() > 1).then(|| checkout.to_owned()),
        })
    }

    /// `name` is the file's path in the workspace, with forward slashes.
    pub(super) fn check(&self, name: &str, text: &str) -> Vec<String> {
        let is_rust = name.ends_with(".rs");
        let is_machine = is_rust && (name.ends_with("/machine.rs") || name.contains("/machine/"));
        let mut breaches = Vec::new();
        if is_rust && text.lines().count() > LINES_MAX {
            breaches.push(format!("{name}: over {LINES_MAX} lines; split it by job"));
        }
        for (number, line) in (1..).zip(text.lines()) {
            let (code, prose) = match name.rsplit_once('.') {
                Some((_, "md")) => ("", line),
                Some((_, "rs")) => split_comment(line, "//"),
                Some((_, "toml")) => split_comment(line, "#"),
                _ => (line, ""),
            };
            let mut report = |found: Option<&str>, rule: &str| {
                let found = found.map(str::trim);
                breaches.extend(found.map(|found| format!("{name}:{number}: `{found}`: {rule}")));
            };
            if is_machine {
                report(first(&self.impure, code), "a machine has no I/O, clock or randomness");
            }
            report(first(&self.citation, prose), "state the fact instead of citing a number");
            let checkout = self.checkout.as_deref().filter(|checkout| line.contains(checkout));
            let path = first(&self.personal_path, prose).or(checkout);
            report(path, "this path exists on one machine only");
        }
        breaches
    }
}

fn first<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    pattern.find(text).map(|found| found.as_str())
}

/// Code, then comment. A marker after an odd number of quotes is inside a string.
fn split_comment<'a>(line: &'a str, marker: &str) -> (&'a str, &'a str) {
    let mut starts = line.match_indices(marker).map(|(start, _)| start);
    let start = starts.find(|&start| line[..start].matches('"').count().is_multiple_of(2));
    line.split_at(start.unwrap_or(line.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(name: &str, text: &str) -> bool {
        Rules::new("/srv/checkout").unwrap().check(name, text).is_empty()
    }

    #[test]
    fn a_machine_has_no_io_or_clock() {
        for line in [
            "use tokio::sync::mpsc;",
            "impl ractor::Actor for Roster {",
            "use std::{fmt, fs};",
            "let url = \"a://b\"; std::fs::read(url)",
            "let now = Timestamp::now();",
            "use std::io::Write;",
            "println!(\"decided\");",
            "if path.exists() {",
            "fn decide(&self, folder: &Folder) {",
            "fn decide(&self, clock: &Clock) {",
        ] {
            assert!(!passes("src/roster/machine.rs", line), "{line}");
            assert!(!passes("src/machine/decide.rs", line), "{line}");
            assert!(passes("src/roster/actor.rs", line), "{line}");
        }
        assert!(passes("src/machine.rs", "fn decide(now: Timestamp) {} // No tokio here."));
    }

    #[test]
    fn a_long_file_is_refused() {
        assert!(passes("src/a.rs", &"x\n".repeat(LINES_MAX)));
        assert!(!passes("src/a.rs", &"x\n".repeat(LINES_MAX + 1)));
    }

    #[test]
    fn prose_cites_no_numbers() {
        for text in ["As in F12.", "see issue #4", "Covers case 7", "the gate (B8)"] {
            assert!(!passes("docs/a.md", text), "{text}");
            assert!(!passes("src/a.rs", &format!("let a = 1; // {text}")), "{text}");
        }
        assert!(passes("src/a.rs", "enum Format { V1, V2 } // UTF-16, or [`Format::V2`]."));
    }

    #[test]
    fn no_file_names_one_machine() {
        assert!(!passes("README.md", "Run `/home/kim/bin/tool`."));
        assert!(!passes("Cargo.toml", "# Copied from /Users/kim/notes"));
        assert!(!passes("tests/log.jsonl", r#"{"cwd":"/srv/checkout/crates"}"#));
        assert!(passes("tests/log.jsonl", r#"{"cwd":"/home/dev/app"}"#));
    }
}
