//! Whether a session works inside a directory tree.

use std::{
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    sync::OnceLock,
};

/// A device and an inode. One `stat` gives them, where resolving links takes one for each
/// component, so they rule out the many trees that a session is not in.
type Identity = (u64, u64);

/// A directory tree, looked at once for all the sessions that it is compared with.
#[derive(Debug)]
pub(super) struct Tree {
    given: PathBuf,
    lexical: PathBuf,
    identity: io::Result<Identity>,
    real: OnceLock<Option<PathBuf>>,
}

/// A session's directory, looked at once for all the trees that it is compared with.
pub(super) struct Cwd {
    lexical: PathBuf,
    real: io::Result<PathBuf>,
    ancestors: OnceLock<Vec<Identity>>,
}

impl Tree {
    /// `None` for a relative path, which has nothing in it.
    pub(super) fn new(path: &Path) -> Option<Self> {
        let tree = || Self {
            given: path.into(),
            lexical: lexical(path),
            identity: identity(path),
            real: OnceLock::new(),
        };
        path.is_absolute().then(tree)
    }

    fn real(&self) -> Option<&Path> {
        self.real.get_or_init(|| self.given.canonicalize().ok()).as_deref()
    }
}

impl Cwd {
    /// `None` for a relative path, which is in no tree.
    pub(super) fn new(path: &Path) -> Option<Self> {
        path.is_absolute().then(|| Self {
            lexical: lexical(path),
            real: path.canonicalize(),
            ancestors: OnceLock::new(),
        })
    }

    /// Compares whole components, with links resolved if both paths exist.
    pub(super) fn is_in(&self, tree: &Tree) -> bool {
        match (&self.real, &tree.identity) {
            (Err(cause), _) | (_, Err(cause)) if cause.kind() != ErrorKind::NotFound => false,
            (Ok(cwd), Ok(wanted)) => {
                let look = || cwd.ancestors().flat_map(identity).collect();
                let may_be_in =
                    tree.real.get().is_some() || self.ancestors.get_or_init(look).contains(wanted);
                // Some file systems give one inode number to many directories.
                may_be_in && tree.real().is_some_and(|tree| cwd.starts_with(tree))
            }
            _ => is_under(&self.lexical, &tree.lexical),
        }
    }
}

fn identity(path: &Path) -> io::Result<Identity> {
    path.metadata().map(|found| (found.dev(), found.ino()))
}

/// Both paths are normal, so their bytes rule out most pairs much faster than their components.
fn is_under(path: &Path, tree: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(tree.as_os_str().as_encoded_bytes())
        && path.starts_with(tree)
}

fn lexical(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(component);
        }
    }
    normal
}
