//! The rules of ARCHITECTURE.md that a compiler does not check, and those of the manual.

mod dependencies;
mod pages;
mod sources;

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{metadata::Metadata, output, root};

/// Prints every breach, and fails if there is one.
pub fn run() -> Result<()> {
    let (files, rules) = (files()?, sources::Rules::new(&root().to_string_lossy())?);
    let mut breaches = dependencies::check(&Metadata::load()?);
    breaches.extend(files.iter().flat_map(|(name, text)| rules.check(name, text)));
    breaches.extend(pages::check(&files));

    for breach in &breaches {
        eprintln!("{breach}");
    }
    ensure!(breaches.is_empty(), "tidy found {} to fix", breaches.len());
    Ok(())
}

/// The text of every file that git does not ignore.
fn files() -> Result<BTreeMap<String, String>> {
    let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let names = output(Command::new("git").current_dir(root()).args(list))?;
    let read = |name: &str| {
        let bytes = fs::read(root().join(name)).with_context(|| format!("cannot read {name}"))?;
        Ok((name.to_owned(), String::from_utf8_lossy_owned(bytes)))
    };
    names.split_terminator('\0').filter(|name| root().join(name).is_file()).map(read).collect()
}
