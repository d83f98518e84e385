//! Every kind of event is in this version's store.
//!
//! Most of their enums are private, so their variants are read from the source.

use std::{fs, path::Path};

use super::{is_journal, stored, this_version};

/// An enum, the journal that stores it, and the text that comes before a variant's name there.
const STORED: [(&str, &str, &str, &str); 7] = [
    ("ledger/src/event/mod.rs", "Event", "workflows", r#"{"kind":"#),
    ("ledger/src/signal/session_log.rs", "RunEvent", "workflows", r#""step":{"#),
    ("host-adapter/src/engine/router/routes.rs", "RouteEvent", "sessions", r#"{"kind":"#),
    ("host-adapter/src/engine/router/routes.rs", "Change", "sessions", r#""change":{"#),
    ("host-adapter/src/import/progress.rs", "Event", "imports", "{"),
    ("task-board/src/machine/event.rs", "Event", "board", r#"{"kind":"#),
    ("task-board/src/acceptance/cycle.rs", "GateEvent", "board", r#""change":{"step":"#),
];

/// In kebab case, without the one that stands for the kinds of later releases.
fn variants(file: &str, name: &str) -> Vec<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file);
    let source = fs::read_to_string(path).unwrap_or_else(|cause| panic!("{file}: {cause}"));
    let opening = format!("enum {name} {{");
    let body = source.lines().skip_while(|line| !line.ends_with(&opening));
    let lines = body.take_while(|line| *line != "}").filter_map(|line| line.strip_prefix("    "));
    let kebab = |line: &str| {
        let name = line.chars().take_while(char::is_ascii_alphanumeric);
        let letters = name.flat_map(|it| it.is_uppercase().then_some('-').into_iter().chain([it]));
        letters.skip(1).collect::<String>().to_lowercase()
    };
    let names = lines.filter(|line| line.starts_with(char::is_uppercase)).map(kebab);
    names.filter(|name| name != "unknown").collect()
}

#[test]
fn every_kind_of_event_is_pinned() {
    let files = stored(&this_version().join("store"));
    for (file, name, folder, before) in STORED {
        let journals =
            files.iter().filter(|(path, _)| is_journal(path) && path.starts_with(folder));
        let text: String = journals.map(|(_, bytes)| str::from_utf8(bytes).unwrap()).collect();
        let mut kinds = variants(file, name);
        assert!(kinds.len() > 1, "{file} has no enum {name}");
        kinds.retain(|kind| !text.contains(&format!("{before}\"{kind}\"")));
        assert!(
            kinds.is_empty(),
            "{name} in {file}: add {kinds:?} to tests/pinned/script, and run `cargo xtask pin`"
        );
    }
}
