//! Finds the files under the paths to import, in the order in which to read them.

use std::{
    collections::HashMap,
    fs, io,
    panic::resume_unwind,
    path::{Path, PathBuf},
    thread,
    time::SystemTime,
};

use walkdir::{DirEntry, WalkDir};

use super::{ImportError, Problem, Trouble, cursor::Outline, database, readers};

const FILES_PER_THREAD_MIN: usize = 1024;

pub(super) struct Found {
    pub(super) path: PathBuf,
    pub(super) outline: Outline,
    rank: Rank,
}

/// A fork repeats its parent's calls, so parents go first: they are higher up, or older. A child's
/// metadata goes last, when its call is known.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_meta: bool,
    depth: usize,
    born: Option<SystemTime>,
}

#[derive(Default)]
pub(super) struct Listing {
    pub(super) files: Vec<Found>,
    pub(super) problems: Vec<Problem>,
    pub(super) superseded: u64,
}

/// Lists the files under `roots`, but none in the ledger's own directory.
pub(super) fn list(roots: &[PathBuf], ledger: &Path) -> Result<Listing, ImportError> {
    let ledger = ledger.canonicalize().ok();
    let (mut listing, mut paths) = (Listing::default(), Vec::new());
    for root in roots {
        let root =
            checked(root).map_err(|cause| ImportError::Path { path: root.clone(), cause })?;
        let is_outside = |it: &DirEntry| {
            it.depth() == 0 || !it.file_type().is_dir() || Some(it.path()) != ledger.as_deref()
        };
        for entry in WalkDir::new(&root).follow_links(true).into_iter().filter_entry(is_outside) {
            match entry {
                // It is read with its database.
                Ok(entry)
                    if database::is_auxiliary_file(entry.path()) && !entry.file_type().is_dir() => {
                }
                Ok(entry) if entry.file_type().is_file() => paths.push(entry.into_path()),
                Ok(_) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(&root).to_owned();
                    // A link back to a folder above has no such cause, and hides no log.
                    error.into_io_error().into_iter().for_each(|cause| listing.fail(&path, &cause));
                }
            }
        }
    }
    for (found, path) in look_at_all(&paths).into_iter().zip(paths) {
        match found {
            Ok((outline, rank)) => listing.files.push(Found { path, outline, rank }),
            Err(cause) => listing.fail(&path, &cause),
        }
    }
    listing.files.sort_unstable_by(|one, other| {
        let by_name = || one.path.as_os_str().cmp(other.path.as_os_str());
        one.rank.cmp(&other.rank).then_with(by_name)
    });
    listing.files.dedup_by(|one, other| one.path.as_os_str() == other.path.as_os_str());
    listing.drop_superseded();
    Ok(listing)
}

/// This is most of the work of importing unchanged logs.
fn look_at_all(paths: &[PathBuf]) -> Vec<io::Result<(Outline, Rank)>> {
    let look_at = |path: &PathBuf| {
        let file = fs::metadata(path)?;
        let born = [file.created(), file.modified()].into_iter().flatten().min();
        let rank = Rank { is_meta: is_meta_file(path), depth: path.components().count(), born };
        Ok((Outline::from(&file).add_wal(path), rank))
    };
    let mut shares = paths.chunks(paths.len().div_ceil(readers()).max(FILES_PER_THREAD_MIN));
    thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let look_at_share = |share| move || Vec::from_iter(<[PathBuf]>::iter(share).map(look_at));
        let helpers = Vec::from_iter(shares.map(|share| scope.spawn(look_at_share(share))));
        let own = look_at_share(own)();
        let theirs =
            helpers.into_iter().flat_map(|it| it.join().unwrap_or_else(|it| resume_unwind(it)));
        own.into_iter().chain(theirs).collect()
    })
}

fn checked(root: &Path) -> io::Result<PathBuf> {
    let kind = fs::metadata(root)?.file_type();
    if !kind.is_file() && !kind.is_dir() {
        return Err(io::Error::other("it is neither a file nor a folder; save it to a file first"));
    }
    root.canonicalize()
}

impl Listing {
    /// A file that has gone, or a link to nothing, hides no log.
    fn fail(&mut self, path: &Path, cause: &io::Error) {
        if cause.kind() != io::ErrorKind::NotFound {
            let trouble = Trouble::Unreadable(cause.to_string());
            self.problems.push(Problem { file: path.to_owned(), line: None, trouble });
        }
    }

    /// When dsh migrates a log to a new format, it keeps the old file beside the new.
    fn drop_superseded(&mut self) {
        let mut newest = HashMap::new();
        for (log, version) in self.files.iter().filter_map(|file| dsh_version(&file.path)) {
            let known: &mut u32 = newest.entry(log).or_default();
            *known = version.max(*known);
        }
        let before = self.files.len();
        self.files
            .retain(|file| dsh_version(&file.path).is_none_or(|(log, own)| newest[&log] == own));
        self.superseded = (before - self.files.len()) as u64;
    }
}

/// Splits `session[.vN].jsonl[.zstd]` into the log that it stores and the version.
fn dsh_version(path: &Path) -> Option<(PathBuf, u32)> {
    let name = path.file_name()?.to_str().filter(|name| name.starts_with("session."))?;
    let stem = name.trim_suffix(".zstd").strip_suffix(".jsonl")?;
    let versioned = stem.rsplit_once(".v").and_then(|(log, n)| Some((log, n.parse().ok()?)));
    let (log, version) = versioned.unwrap_or((stem, 0));
    Some((path.with_file_name(log), version))
}

pub(super) fn is_meta_file(path: &Path) -> bool {
    child_of_meta_file(path).is_some()
}

/// The root session and the child that `<root>/subagents/…/agent-<child>.meta.json` describes.
pub(super) fn child_of_meta_file(path: &Path) -> Option<(&str, &str)> {
    let child = path.file_name()?.to_str()?.strip_circumfix("agent-", ".meta.json")?;
    let root = path.ancestors().find(|folder| folder.ends_with("subagents"))?.parent()?;
    Some((root.file_name()?.to_str()?, child))
}
