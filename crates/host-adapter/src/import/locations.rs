//! Where each host keeps its logs.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

/// The paths at which Claude Code, Codex, dsh and OpenCode keep their logs, whether or not they
/// exist. `get_variable` reads the environment, in which each host has its overrides.
pub fn list_default_locations(
    home: &Path,
    get_variable: impl Fn(&str) -> Option<OsString>,
) -> Vec<PathBuf> {
    let get_path = |name| get_variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let claude_code = match get_path("CLAUDE_CONFIG_DIR") {
        Some(directory) => vec![directory],
        None => {
            let config = get_path("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
            vec![home.join(".claude"), config.join("claude")]
        }
    };
    let mut paths = Vec::from_iter(claude_code.iter().map(|directory| directory.join("projects")));

    let codex = get_path("CODEX_HOME").unwrap_or_else(|| home.join(".codex"));
    paths.extend(
        ["sessions", "archived_sessions", "session_index.jsonl"].map(|name| codex.join(name)),
    );
    paths.push(get_path("DSH_HOME").unwrap_or_else(|| home.join(".dsh")).join("sessions"));

    let data = get_path("XDG_DATA_HOME").unwrap_or_else(|| home.join(".local/share"));
    let opencode = data.join("opencode");
    paths.push(opencode.join(get_path("OPENCODE_DB").unwrap_or_else(|| "opencode.db".into())));
    // Each release channel has a database of its own.
    let is_channel_database = |path: &PathBuf| {
        let name = path.file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| name.strip_circumfix("opencode-", ".db").is_some())
    };
    let files = opencode.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.extend(files.filter(is_channel_database));
    paths
}
