//! The read-only git commands.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use super::{
    Git,
    manifest::{Commits, FileId, Files},
};
use crate::acceptance::process::{self, Stderr};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// Enough for about a million paths.
const OUTPUT_BYTES_MAX: usize = 128 << 20;
const REPOSITORIES_MAX: usize = 1024;
const LIST_UNTRACKED: [&str; 4] = ["ls-files", "-z", "--others", "--exclude-standard"];

/// The paths of a workspace's files, relative to its root.
#[derive(Default)]
pub(super) struct Listing {
    pub commits: Commits,
    pub paths: BTreeSet<PathBuf>,
}

impl Git {
    pub(super) async fn list_workspace(&self, root: &Path) -> io::Result<Listing> {
        let mut ignored = self.resolve_ignored();
        ignored.retain(|ignored| !root.starts_with(ignored));
        let mut listing = Listing::default();
        let mut repositories = vec![PathBuf::new()];
        while let Some(repository) = repositories.pop() {
            if listing.commits.len() + repositories.len() >= REPOSITORIES_MAX {
                let message = format!("the workspace has over {REPOSITORIES_MAX} repositories");
                return Err(io::Error::other(message));
            }
            let directory = root.join(&repository);
            let output = self.list_repository(&directory).await?;
            let paths: BTreeSet<_> = split_records(&output).map(to_path).collect();
            for path in paths {
                let (absolute, relative) = (directory.join(path), repository.join(path));
                if ignored.iter().any(|ignored| absolute.starts_with(ignored))
                    || path.file_name().is_none()
                {
                    continue;
                }
                if !absolute.is_symlink() && absolute.join(".git").exists() {
                    repositories.push(relative);
                } else {
                    listing.paths.insert(relative);
                }
            }
            let head = self.build_command(&directory, ["rev-parse", "--quiet", "--verify", "HEAD"]);
            let commit = run_optional(head).await?;
            let commit = commit.map(|id| String::from_utf8_lossy(&id).trim().to_owned());
            listing.commits.insert(repository, commit);
        }
        Ok(listing)
    }

    async fn list_repository(&self, directory: &Path) -> io::Result<Vec<u8>> {
        let mut paths = run(self.build_command(directory, ["ls-files", "-z", "--cached"])).await?;
        let mut untracked = self.build_command(directory, LIST_UNTRACKED);
        let probe = self.build_command(directory, ["check-ignore", "--quiet", "any-new-file"]);
        // The enclosing repository ignores the whole directory, so list it as an empty one would.
        let scratch = if paths.is_empty() && run_optional(probe).await?.is_some() {
            Some(tempfile::tempdir()?)
        } else {
            None
        };
        if let Some(scratch) = &scratch {
            run(self.build_command(scratch.path(), ["init", "--bare", "--template=", "."])).await?;
            untracked.env("GIT_DIR", scratch.path()).env("GIT_WORK_TREE", directory);
        }
        paths.extend(run(untracked).await?);
        Ok(paths)
    }

    /// The files of `commits`, by their paths relative to `root`.
    pub(super) async fn list_committed(&self, root: &Path, commits: &Commits) -> io::Result<Files> {
        let mut files = Files::new();
        for (repository, commit) in commits {
            let Some(commit) = commit else { continue };
            let arguments = ["ls-tree", "-r", "-z", "--end-of-options", commit];
            let output = run(self.build_command(&root.join(repository), arguments)).await?;
            let blobs = split_records(&output).filter_map(parse_tree_entry);
            files.extend(blobs.map(|(path, id)| (repository.join(path), id)));
        }
        Ok(files)
    }

    /// The content of a committed file, unless it has over `bytes_max` bytes.
    pub(super) async fn read_blob(
        &self,
        repository: &Path,
        id: &FileId,
        bytes_max: usize,
    ) -> io::Result<Vec<u8>> {
        let arguments = ["cat-file", "blob", "--end-of-options", &id.hash];
        run_bounded(self.build_command(repository, arguments), bytes_max)
            .await?
            .ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn build_command<const N: usize>(&self, directory: &Path, arguments: [&str; N]) -> Command {
        let mut git = process::command("git", directory, &self.redactor);
        for inherited in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            git.env_remove(inherited);
        }
        git.envs([("GIT_OPTIONAL_LOCKS", "0"), ("GIT_NO_LAZY_FETCH", "1"), ("LC_ALL", "C")]);
        git.args(["-c", "core.fsmonitor=false"]).args(arguments);
        git
    }
}

fn split_records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

fn to_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes.strip_suffix(b"/").unwrap_or(bytes)))
}

/// Parses `MODE blob HASH<tab>PATH`.
fn parse_tree_entry(record: &[u8]) -> Option<(&Path, FileId)> {
    let (header, path) = record.split_at(record.iter().position(|byte| *byte == b'\t')?);
    let (mode, hash) = str::from_utf8(header).ok()?.split_once(" blob ")?;
    let id = FileId { mode: u32::from_str_radix(mode, 8).ok()?, hash: hash.into() };
    Some((to_path(&path[1..]), id))
}

async fn run(git: Command) -> io::Result<Vec<u8>> {
    run_optional(git).await?.ok_or_else(|| io::Error::other("git exited with 1"))
}

async fn run_optional(git: Command) -> io::Result<Option<Vec<u8>>> {
    run_bounded(git, OUTPUT_BYTES_MAX).await
}

/// The output, or `None` for the status 1 without a message, which is git's "no".
async fn run_bounded(git: Command, bytes_max: usize) -> io::Result<Option<Vec<u8>>> {
    let name = git.get_args().nth(2).unwrap_or_default().display().to_string();
    let fail = |cause: &str| io::Error::other(format!("`git {name}` failed: {cause}"));
    let timeout = tokio::time::sleep(COMMAND_TIMEOUT);
    let finished = process::run(git, Stderr::Separate, bytes_max / 2, timeout).await;
    let finished = finished.map_err(|error| fail(&error.to_string()))?;
    match finished.status {
        None => Err(fail(&format!("it timed out after {COMMAND_TIMEOUT:?}"))),
        _ if finished.is_truncated => Err(fail(&format!("its output is over {bytes_max} bytes"))),
        Some(status) if status.success() => Ok(Some(finished.output)),
        Some(status) if status.code() == Some(1) && finished.stderr.is_empty() => Ok(None),
        Some(status) => Err(fail(&format!("{} ({status})", finished.stderr.trim()))),
    }
}
