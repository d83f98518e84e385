//! What `cargo metadata` says of the workspace's own packages.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use crate::{cargo, output};

#[derive(Deserialize)]
pub(crate) struct Metadata {
    pub(crate) packages: Vec<Package>,
}

#[derive(Default, Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) dependencies: Vec<Dependency>,
    pub(crate) features: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
pub(crate) struct Dependency {
    pub(crate) name: String,
    pub(crate) kind: Option<String>,
    pub(crate) optional: bool,
}

impl Metadata {
    pub(crate) fn load() -> Result<Self> {
        Ok(serde_json::from_str(&output(&mut cargo("metadata --no-deps --format-version 1"))?)?)
    }
}
