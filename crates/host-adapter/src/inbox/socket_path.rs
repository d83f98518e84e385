use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            fs::{PermissionsExt, symlink},
            net::SocketAddr,
        },
    },
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::Inbox;

/// Exists on Linux, if `/proc` is mounted.
const DESCRIPTORS_DIR: &str = "/proc/self/fd";

/// The address of a local socket in an [`Inbox`], which only its user can enter.
///
/// An address holds about 100 bytes, so a longer one goes through an alias of the directory, which
/// lasts as long as this value.
#[derive(Debug)]
pub struct SocketPath {
    path: PathBuf,
    _open_directory: Option<File>,
    _link_directory: Option<TempDir>,
}

impl SocketPath {
    fn through_descriptor(directory: &Path, name: &str) -> io::Result<Self> {
        let directory = File::open(directory)?;
        let path = format!("{DESCRIPTORS_DIR}/{}/{name}", directory.as_raw_fd()).into();
        Ok(Self { path, _open_directory: Some(directory), _link_directory: None })
    }

    /// The link is under `/tmp`, since `TMPDIR` can itself be too long.
    fn through_symlink(directory: &Path, name: &str) -> io::Result<Self> {
        let link_directory = tempfile::Builder::new()
            .prefix("flowledger-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let link = link_directory.path().join("inbox");
        symlink(directory.canonicalize()?, &link)?;
        Ok(Self {
            path: link.join(name),
            _open_directory: None,
            _link_directory: Some(link_directory),
        })
    }
}

impl Inbox {
    /// The address of the socket called `name`, to connect to.
    pub fn socket(&self, name: &str) -> io::Result<SocketPath> {
        let path = self.0.path().join(name);
        if SocketAddr::from_pathname(&path).is_ok() {
            Ok(SocketPath { path, _open_directory: None, _link_directory: None })
        } else if cfg!(target_os = "linux") && Path::new(DESCRIPTORS_DIR).is_dir() {
            SocketPath::through_descriptor(self.0.path(), name)
        } else {
            SocketPath::through_symlink(self.0.path(), name)
        }
    }

    /// Makes the socket called `name` with `bind`, in place of any that a killed process left.
    /// Only the ledger's owner may do this.
    pub fn bind<S>(
        &self,
        name: &str,
        bind: impl FnOnce(&Path) -> io::Result<S>,
    ) -> io::Result<(S, SocketPath)> {
        // It gets its name only once it is private.
        let draft_name = format!("{name}~");
        self.0.create().and_then(|()| self.0.remove(&draft_name)).map_err(io::Error::other)?;
        fs::set_permissions(self.0.path(), Permissions::from_mode(0o700))?;
        let (draft, address) = (self.socket(&draft_name)?, self.socket(name)?);
        let socket = bind(&draft.path)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
        fs::rename(&draft, &address)?;
        Ok((socket, address))
    }
}

impl AsRef<Path> for SocketPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    /// Linux takes this path only without `/proc`, so no public call reaches it there.
    #[test]
    fn a_symlink_reaches_a_socket_with_a_long_path_and_is_removed() -> io::Result<()> {
        let scratch = TempDir::new()?;
        let directory = scratch.path().join("deep".repeat(40));
        fs::create_dir(&directory)?;
        let bound = SocketPath::through_symlink(&directory, "socket")?;
        let _listener = UnixListener::bind(&bound)?;
        UnixStream::connect(SocketPath::through_symlink(&directory, "socket")?)?;

        let link = bound.path.with_file_name("");
        drop(bound);
        assert!(!link.exists() && directory.join("socket").exists());
        Ok(())
    }
}
