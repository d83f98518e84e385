//! Drives the web page in headless Chromium, which must be on the `PATH` or named by `CHROMIUM`.

use std::{fs, process::Command};

use anyhow::Result;

use crate::run;

const PLAYWRIGHT: &str = "playwright-core@1.66.1";

/// Installs the driver, builds `flowledger`, and runs the cases in `cases.cjs`.
pub fn run_cases() -> Result<()> {
    let modules = super::node_modules(PLAYWRIGHT, "playwright-core")?;
    let folder = crate::root().join("target/live/page");
    fs::create_dir_all(&folder)?;
    let mut cases = Command::new("node");
    cases.current_dir(crate::root()).env("NODE_PATH", modules).arg("xtask/src/live/page/cases.cjs");
    run(cases.args([crate::flowledger("dev")?, folder]))
}
