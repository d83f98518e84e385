//! The project's checks and benchmarks.

#[cfg(feature = "bench")]
pub mod bench;
mod examples;
pub mod features;
pub mod live;
#[cfg(all(doctest, feature = "manual"))]
mod manual;
mod metadata;
#[cfg(feature = "sim")]
pub mod sim;
pub mod tidy;

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
// Only the manual's doc tests use it, and cargo does not count those.
#[cfg(feature = "manual")]
use flowledger_integrations as _;

/// The manual's feature turns on every feature of the other packages.
const TEST: &str = "test --locked --workspace --features xtask/manual";

/// Runs every check, the quickest first, and stops at the first that fails.
pub fn ci() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    tidy::run()?;
    run(&mut cargo("clippy --locked --workspace --all-targets --all-features -- -D warnings"))?;
    features::run()?;
    // Without a target option, this runs the doc tests too.
    run(&mut cargo(TEST))?;
    examples::run()?;
    run(cargo("doc --locked --workspace --exclude xtask --all-features --no-deps")
        .env("RUSTDOCFLAGS", "-D warnings"))?;
    sim(&["--seeds", "200"])
}

/// Writes this version's pinned store anew, or else only the answers of every pinned store.
pub fn pin(writes_store: bool) -> Result<()> {
    let steps = ["pinned::write::the_store", "pinned::write::the_answers"];
    steps[usize::from(!writes_store)..].iter().try_for_each(|step| {
        run(cargo(TEST).args(["--test", "it", "--", "--ignored", "--exact", step]))
    })
}

/// Runs the crash simulator, in a build in which tokio's own randomness can be seeded.
pub fn sim(options: &[&str]) -> Result<()> {
    #[cfg(feature = "sim")]
    if cfg!(tokio_unstable) {
        return sim::run(options);
    }
    let flags = env::var("RUSTFLAGS").unwrap_or_default() + " --cfg tokio_unstable";
    let mut again = cargo("run --profile sim --package xtask --features sim -- sim");
    run(again.env("RUSTFLAGS", flags).env_remove("CARGO_ENCODED_RUSTFLAGS").args(options))
}

/// Runs the benchmarks that `options` name, in a release build.
pub fn bench(options: &[&str]) -> Result<()> {
    #[cfg(feature = "bench")]
    if !cfg!(debug_assertions) {
        return bench::run(options);
    }
    let mut again = cargo("run --release --package xtask --features bench -- bench");
    if cfg!(target_os = "linux") {
        // The bundled SQLite would otherwise use the slower fsync, and lock around every malloc.
        again.env("LIBSQLITE3_FLAGS", "-DHAVE_FDATASYNC=1 -DSQLITE_DEFAULT_MEMSTATUS=0");
    }
    run(again.args(options))
}

/// Builds the `flowledger` command in a profile, `dev` or `release`, and says where it is.
pub fn flowledger(profile: &str) -> Result<PathBuf> {
    let build = "build --locked --package flowledger-cli --profile";
    run(cargo(build).arg(profile))?;
    let folder = if profile == "dev" { "debug" } else { profile };
    let beside_us = env::current_exe()?.with_file_name("..").join(folder).join("flowledger");
    Ok(beside_us.with_extension(env::consts::EXE_EXTENSION).canonicalize()?)
}

/// The workspace's directory.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

/// Cargo in the workspace, with these space-separated arguments.
pub fn cargo(words: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root()).args(words.split(' '));
    // `cargo run` describes xtask in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs a command to its end, which must be a success.
pub fn run(command: &mut Command) -> Result<()> {
    let shown = shown(command);
    eprintln!("$ {shown}");
    let status = command.status().with_context(|| format!("cannot start `{shown}`"))?;
    ensure!(status.success(), "`{shown}` failed ({status})");
    Ok(())
}

/// What a command that must succeed prints.
pub fn output(command: &mut Command) -> Result<String> {
    let shown = shown(command);
    let output = command.output().with_context(|| format!("cannot start `{shown}`"))?;
    ensure!(output.status.success(), "`{shown}`: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn shown(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_stem().unwrap_or_default();
    let words = [program].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
