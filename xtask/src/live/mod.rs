//! Checks against other people's real programs, which `cargo xtask ci` leaves out.

pub mod agent;
pub mod page;

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;

use crate::run;

/// The PostgreSQL back end. Each test starts a throwaway server of its own.
pub fn postgres() -> Result<()> {
    let tests = "test --locked --package flowledger-cli --test postgres -- --include-ignored";
    run(&mut crate::cargo(tests))
}

/// The `node_modules` of one version of a package, installed unless it holds `needed` already.
fn node_modules(package: &str, needed: &str) -> Result<PathBuf> {
    let folder = crate::root().join("target/live").join(package);
    let modules = folder.join("node_modules");
    if !modules.join(needed).exists() {
        fs::create_dir_all(&folder)?;
        let mut install = Command::new("npm");
        install.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", package]);
        run(install.arg("--prefix").arg(&folder))?;
    }
    Ok(modules)
}
