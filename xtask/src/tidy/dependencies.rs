//! Which crate may depend on what.

use crate::metadata::{Dependency, Metadata, Package};

const LEDGER: &str = "flowledger-ledger";
const PAIRING: &str = "flowledger-pairing";
const CATALOG_JOIN: &str = "flowledger-catalog-join";
const TASK_BOARD: &str = "flowledger-task-board";
const HOST_ADAPTER: &str = "flowledger";
const INTEGRATIONS: &str = "flowledger-integrations";
const CLI: &str = "flowledger-cli";

/// Each crate, and those of ours that it may use.
const LAYERS: [(&str, &[&str]); 8] = [
    (LEDGER, &[]),
    (PAIRING, &[LEDGER]),
    (CATALOG_JOIN, &[LEDGER]),
    (TASK_BOARD, &[LEDGER]),
    (HOST_ADAPTER, &[LEDGER, PAIRING, CATALOG_JOIN, TASK_BOARD]),
    (INTEGRATIONS, &[HOST_ADAPTER]),
    (CLI, &[HOST_ADAPTER, INTEGRATIONS]),
    ("xtask", &[HOST_ADAPTER, INTEGRATIONS]),
];

/// A host with default features compiles none of these.
const HEAVY: [&str; 11] = [
    "agent-client-protocol",
    "axum",
    "deadpool-postgres",
    "genai-prices",
    "reqwest",
    "rig-agent",
    "rmcp",
    "rusqlite",
    "rustls",
    "tokio-postgres",
    "zstd",
];

pub(super) fn check(metadata: &Metadata) -> Vec<String> {
    metadata.packages.iter().flat_map(check_package).collect()
}

fn check_package(Package { name, dependencies, .. }: &Package) -> Vec<String> {
    let Some((_, allowed)) = LAYERS.iter().find(|(layer, _)| layer == name) else {
        return vec![format!("{name}: has no place among the layers in {}", file!())];
    };
    let shipped = dependencies.iter().filter(|used| used.kind.as_deref() != Some("dev"));
    let breaches = shipped.filter_map(|Dependency { name: used, optional, .. }| {
        let rule = match used.as_str() {
            ours if ours.starts_with(HOST_ADAPTER) && !allowed.contains(&ours) => {
                "is not in a layer that it may use"
            }
            "ractor" if allowed.contains(&HOST_ADAPTER) => "stays behind the public API",
            heavy if HEAVY.contains(&heavy) && !optional && name != CLI => {
                "is heavy, and belongs behind a feature"
            }
            _ => return None,
        };
        Some(format!("{name}: {used} {rule}"))
    });
    breaches.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breaches(name: &str, used: &str, kind: Option<&str>, optional: bool) -> usize {
        let dependency = Dependency { name: used.into(), kind: kind.map(Into::into), optional };
        let package =
            Package { name: name.into(), dependencies: vec![dependency], ..Package::default() };
        check(&Metadata { packages: vec![package] }).len()
    }

    #[test]
    fn a_crate_uses_only_its_layers() {
        assert_eq!(breaches(PAIRING, LEDGER, None, false), 0);
        assert_eq!(breaches(HOST_ADAPTER, HOST_ADAPTER, Some("dev"), false), 0);
        assert_eq!(breaches(PAIRING, CATALOG_JOIN, None, false), 1);
        assert_eq!(breaches(LEDGER, HOST_ADAPTER, Some("build"), true), 1);
        assert_eq!(breaches(CLI, LEDGER, None, false), 1);
        assert_eq!(breaches("flowledger-stray", "serde", None, false), 1);
    }

    #[test]
    fn actors_stay_behind_the_public_api() {
        assert_eq!(breaches(PAIRING, "ractor", None, false), 0);
        assert_eq!(breaches(INTEGRATIONS, "ractor", None, false), 1);
    }

    #[test]
    fn a_library_keeps_heavy_crates_optional() {
        assert_eq!(breaches(HOST_ADAPTER, "zstd", None, true), 0);
        assert_eq!(breaches(CLI, "axum", None, false), 0);
        assert_eq!(breaches(HOST_ADAPTER, "zstd", None, false), 1);
    }
}
