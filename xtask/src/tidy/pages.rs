//! Rules about the manual: its Rust is compiled, and its pages can be found.

use std::collections::BTreeMap;

const README: &str = "README.md";
const DOC_TESTS: &str = "xtask/src/manual.rs";
/// Blocks in any other language, or with any other attribute, could hide Rust from the compiler.
const COMPILED: [&str; 2] = ["rust", "rust,no_run"];
const NOT_RUST: [&str; 8] = ["console", "js", "json", "markdown", "sh", "sql", "text", "toml"];

/// `files` holds the text of every file, by its path in the workspace.
pub(super) fn check(files: &BTreeMap<String, String>) -> Vec<String> {
    let mentions = |file, text: String| files.get(file).is_some_and(|it| it.contains(&text));
    let is_page =
        |name: &str| name.ends_with(".md") && (name.starts_with("docs/") || !name.contains('/'));
    let mut breaches = Vec::new();
    for (name, text) in files.iter().filter(|(name, _)| is_page(name)) {
        if name != README && !mentions(README, format!("]({name})")) {
            breaches.push(format!("{name}: {README} has no link to it"));
        }
        let (is_compiled, mut language) = (mentions(DOC_TESTS, format!("\"{name}\",")), None);
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            let mut report = |rule: &str| breaches.push(format!("{name}:{number}: {rule}"));
            let fence = line.strip_prefix("```").or(line.strip_prefix("~~~"));
            match (language, fence) {
                (Some(_), Some("")) => language = None,
                (None, Some(tag)) => {
                    language = Some(tag);
                    if !COMPILED.contains(&tag) && !NOT_RUST.contains(&tag) {
                        report(&format!("mark the block as one of {COMPILED:?} or {NOT_RUST:?}"));
                    } else if COMPILED.contains(&tag) && !is_compiled {
                        report(&format!("list the page in {DOC_TESTS}, which compiles its Rust"));
                    }
                }
                (Some(tag), _) if COMPILED.contains(&tag) && is_test_attribute(line) => {
                    report("a doc test drops test functions unchecked; make this `main`");
                }
                (Some(_), _) => {}
                (None, None) => {
                    for link in links(line).filter(|link| !leads_somewhere(files, name, link)) {
                        report(&format!("the link to {link} leads nowhere"));
                    }
                }
            }
        }
    }
    breaches
}

fn is_test_attribute(line: &str) -> bool {
    ["#[test", "#[tokio::test", "#[cfg(test"].iter().any(|attribute| line.starts_with(attribute))
}

fn links(line: &str) -> impl Iterator<Item = &str> {
    let targets = line.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    targets.filter(|target| !target.contains("://"))
}

fn leads_somewhere(files: &BTreeMap<String, String>, page: &str, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match (path, page.rsplit_once('/')) {
        ("", _) => page.to_owned(),
        (_, None) => path.to_owned(),
        (_, Some((folder, _))) => {
            path.strip_prefix("../").map_or_else(|| format!("{folder}/{path}"), str::to_owned)
        }
    };
    let has_anchor = |text: &String| text.lines().filter_map(anchor_of).any(|it| it == anchor);
    files.get(&target).is_some_and(|text| anchor.is_empty() || has_anchor(text))
}

fn anchor_of(line: &str) -> Option<String> {
    let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    let is_kept = |letter: &char| letter.is_alphanumeric() || matches!(letter, '-' | '_');
    Some(heading.replace(' ', "-").chars().filter(is_kept).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breaches(name: &str, page: &str) -> usize {
        let files = [
            (README, "[a](docs/listed.md) [b](docs/linked.md)\n## The `cap`"),
            (DOC_TESTS, "listed: \"docs/listed.md\","),
            ("docs/listed.md", ""),
            ("docs/linked.md", ""),
            (name, page),
        ];
        check(&files.into_iter().map(|(name, text)| (name.into(), text.into())).collect()).len()
    }

    #[test]
    fn no_rust_escapes_the_compiler() {
        assert_eq!(breaches("docs/listed.md", "```rust\nfn a() {}\n```\n```sh\nls\n```"), 0);
        assert_eq!(breaches("docs/linked.md", "```rust\nfn a() {}\n```"), 1);
        for tag in ["", "rs", "ignore", "rust,ignore", "rust,compile_fail"] {
            assert_eq!(breaches("docs/listed.md", &format!("```{tag}\nfn a() {{}}\n```")), 1);
        }
        assert_eq!(breaches("docs/listed.md", "```rust\n#[tokio::test]\nasync fn a() {}\n```"), 1);
    }

    #[test]
    fn every_page_is_linked_and_every_link_leads_somewhere() {
        assert_eq!(breaches("docs/stray.md", ""), 1);
        let sound = "# Top\n[a](linked.md) [b](../README.md#the-cap) [c](#top) [d](https://a.b)";
        assert_eq!(breaches("docs/listed.md", sound), 0);
        assert_eq!(breaches("docs/listed.md", "[a](gone.md) [b](linked.md#gone)"), 2);
    }
}
