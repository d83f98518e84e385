//! Checking each feature alone, which a build of the whole workspace never does.

use anyhow::Result;

use crate::{cargo, metadata::Metadata};

/// Those that users depend on. Their features turn on those of the crates beneath them.
const PACKAGES: [&str; 3] = ["flowledger", "flowledger-integrations", "flowledger-cli"];

/// Type-checks each package with no feature, and with each one that its default build lacks.
pub fn run() -> Result<()> {
    let metadata = Metadata::load()?;
    for package in metadata.packages.iter().filter(|it| PACKAGES.contains(&it.name.as_str())) {
        let defaults = package.features.get("default").map_or(&[][..], Vec::as_slice);
        let others =
            package.features.keys().filter(|it| *it != "default" && !defaults.contains(it));
        for feature in [""].into_iter().chain(others.map(String::as_str)) {
            let mut check = cargo("clippy --locked --no-deps --no-default-features --package");
            check.arg(&package.name).args(["--features", feature, "--", "-D", "warnings"]);
            crate::run(&mut check)?;
        }
    }
    Ok(())
}
