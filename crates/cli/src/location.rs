//! Where the ledger is: in a directory, or in a database with a directory beside it.

use std::{env, path::PathBuf, sync::OnceLock};

use anyhow::{Context, Result, ensure};
use clap::{
    Args,
    builder::{OsStringValueParser, TypedValueParser},
};
use flowledger::{Builder, HostName, Storage, postgres::Postgres};

const DIR_VARIABLE: &str = "FLOWLEDGER_DIR";

#[derive(Args)]
pub(crate) struct Location {
    /// The ledger's directory [env: FLOWLEDGER_DIR] [default: flowledger in your state directory]
    // Not clap's `env`, which would hide whether an empty value is the option's or the variable's.
    #[arg(long, global = true, value_hint = clap::ValueHint::DirPath)]
    #[arg(value_parser = OsStringValueParser::new().map(PathBuf::from))]
    dir: Option<PathBuf>,
    /// Keep the journals in a shared database: postgres://USER@HOST/DATABASE. A password can be in
    /// the URL or in PGPASSWORD
    #[arg(long, global = true, env = "FLOWLEDGER_STORE", value_name = "URL")]
    #[arg(hide_env_values = true)]
    store: Option<String>,
    /// One for the process, so that it has one pool.
    #[arg(skip)]
    storage: OnceLock<Storage>,
}

impl Location {
    pub(crate) fn storage(&self) -> Result<Storage> {
        if let Some(storage) = self.storage.get() {
            return Ok(storage.clone());
        }
        let mut dir = self.directory()?;
        let storage = match self.database()? {
            None => Storage::directory(dir),
            Some(database) => {
                if self.named_dir()?.is_none() {
                    // What waits in one ledger's inbox must not end up in another.
                    let name = database.to_string().replace("postgres://", "");
                    dir.extend(["stores", &name.replace(['/', '\\', ':'], "_")]);
                }
                Storage::shared(database, std::path::absolute(dir)?)
            }
        };
        Ok(self.storage.get_or_init(|| storage).clone())
    }

    /// The directory that would be the ledger without `--store`.
    pub(crate) fn directory(&self) -> Result<PathBuf> {
        let default = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("flowledger"));
        let dir = self.named_dir()?.or_else(default);
        let dir = dir.context("there is no home directory; pass --dir or set FLOWLEDGER_DIR")?;
        let is_url = dir.starts_with("postgres:") || dir.starts_with("postgresql:");
        ensure!(!is_url, "--dir takes a directory; pass a database's URL with --store");
        ensure!(!dir.is_file(), "{} is a file, not a ledger's directory", dir.display());
        Ok(dir)
    }

    /// An empty variable counts as unset. An empty `--dir` is a script's mistake.
    fn named_dir(&self) -> Result<Option<PathBuf>> {
        ensure!(self.dir.as_ref().is_none_or(|dir| !dir.is_empty()), "--dir is empty");
        let from_variable = || env::var_os(DIR_VARIABLE).filter(|dir| !dir.is_empty());
        Ok(self.dir.clone().or_else(|| from_variable().map(PathBuf::from)))
    }

    fn database(&self) -> Result<Option<Postgres>> {
        let Some(url) = self.store.as_deref().filter(|url| !url.is_empty()) else {
            return Ok(None);
        };
        let database = Postgres::new(url)?;
        Ok(Some(match env::var_os("PGPASSWORD") {
            Some(password) => database.password(password.as_encoded_bytes()),
            None => database,
        }))
    }
}

/// The options of a command that owns the ledger for long.
#[derive(Args)]
#[command(next_help_heading = "Ownership")]
pub(crate) struct Ownership {
    /// This host's name, for its dispatches and in the errors that other hosts get
    #[arg(long, value_name = "NAME")]
    host_name: Option<HostName>,
    /// If another has the ledger, wait and take over instead of failing
    #[arg(long)]
    pub(crate) standby: bool,
}

impl Ownership {
    pub(crate) fn apply(&self, builder: Builder) -> Builder {
        let builder = builder.host(self.host_name.clone().unwrap_or_default());
        if self.standby { builder.standby() } else { builder }
    }
}
