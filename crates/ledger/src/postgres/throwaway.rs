//! A PostgreSQL server of a test's own, which it can crash and freeze.

use std::{
    ffi::OsStr,
    fs, io,
    net::{Ipv4Addr, TcpListener},
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

const START_MAX: Duration = Duration::from_secs(60);

/// A new cluster in a temporary directory, listening on a free loopback port. Dropping it ends the
/// server and removes its data. Its methods block.
///
/// The programs are those in `PG_BIN`, or else the newest under `/usr/lib/postgresql`. PostgreSQL
/// refuses to run as root, so root runs it as the user `postgres`.
#[derive(Debug)]
pub struct ThrowawayServer {
    dir: TempDir,
    programs: PathBuf,
    user: Option<(u32, u32)>,
    port: u16,
    postmaster: Option<Child>,
}

impl ThrowawayServer {
    /// The password of its only role, `ledger`.
    pub const PASSWORD: &str = "throwaway-s3cret";

    /// Creates the cluster and starts it.
    pub fn start() -> io::Result<Self> {
        let dir = tempfile::Builder::new().prefix("flowledger-postgres-").tempdir()?;
        let id = |flag| {
            let id = output(Command::new("id").args([flag, "postgres"]))?;
            id.trim().parse::<u32>().map_err(io::Error::other)
        };
        let user =
            if dir.path().metadata()?.uid() == 0 { Some((id("-u")?, id("-g")?)) } else { None };
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut server = Self { dir, programs: programs()?, user, port, postmaster: None };
        server.give(server.dir.path())?;
        server.put_file("password", Self::PASSWORD.as_bytes())?;
        let options =
            "-D data -U ledger --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync";
        output(server.program("initdb").args(options.split(' ')))?;
        server.restart()?;
        Ok(server)
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL of its database, to which options can be added with `&`.
    pub fn url(&self) -> String {
        self.url_through(self.port)
    }

    /// As [`Self::url`], for a proxy on another loopback port.
    pub fn url_through(&self, port: u16) -> String {
        format!(
            "postgres://ledger:{}@127.0.0.1:{port}/postgres?application_name=flowledger",
            Self::PASSWORD
        )
    }

    /// Runs SQL with `psql`, and returns the rows with `|` between their columns.
    pub fn sql(&self, sql: &str) -> io::Result<String> {
        let rows = output(self.program("psql").args(["-XAtq", "-d", &self.url(), "-c", sql]))?;
        Ok(rows.trim_end().to_owned())
    }

    /// Writes a file that only the server can read, such as a key, and returns its path.
    pub fn put_file(&self, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
        let path = self.dir.path().join(name);
        fs::write(&path, bytes)?;
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        self.give(&path).map(|()| path)
    }

    /// Kills every process of the server with SIGKILL.
    pub fn crash(&mut self) -> io::Result<()> {
        // Frozen first, so that no process sees another die and ends in good order.
        self.freeze()?;
        self.signal("KILL")?;
        self.postmaster.take().map_or(Ok(()), |mut postmaster| postmaster.wait().map(drop))
    }

    /// Starts the server after a crash, and waits until it has recovered.
    pub fn restart(&mut self) -> io::Result<()> {
        let (log, deadline) = (self.dir.path().join("log"), Instant::now() + START_MAX);
        while Instant::now() < deadline {
            // It refuses to start for as long as a killed process still holds its memory.
            if self
                .postmaster
                .as_mut()
                .map_or(Ok(true), |it| it.try_wait().map(|end| end.is_some()))?
            {
                let options =
                    format!("-D data -h 127.0.0.1 -p {} -c unix_socket_directories=", self.port);
                let mut postgres = self.program("postgres");
                postgres.args(options.split(' ')).args(["-c", "dynamic_shared_memory_type=mmap"]);
                self.postmaster = Some(postgres.stderr(fs::File::create(&log)?).spawn()?);
            }
            thread::sleep(Duration::from_millis(50));
            if fs::read_to_string(&log)?.contains("ready to accept connections") {
                return Ok(());
            }
        }
        Err(io::Error::other(format!("postgres did not start: {}", fs::read_to_string(log)?)))
    }

    /// Stops every process of the server with SIGSTOP. Connections stay open, and get no answer.
    pub fn freeze(&self) -> io::Result<()> {
        self.signal("STOP")
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) -> io::Result<()> {
        self.signal("CONT")
    }

    /// Each child of the postmaster leads a process group of its own, so they are listed.
    fn signal(&self, name: &str) -> io::Result<()> {
        let Some(id) = self.postmaster.as_ref().map(Child::id) else { return Ok(()) };
        let script =
            format!("children=$(pgrep -P {id}); kill -{name} {id}; kill -{name} $children; true");
        output(Command::new("sh").args(["-c", &script])).map(drop)
    }

    fn give(&self, path: &Path) -> io::Result<()> {
        self.user.map_or(Ok(()), |(user, group)| chown(path, Some(user), Some(group)))
    }

    fn program(&self, name: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(self.programs.join(name.as_ref()));
        command.current_dir(self.dir.path()).env_clear().stdin(Stdio::null());
        self.user.map(|(user, group)| command.uid(user).gid(group));
        command
    }
}

impl Drop for ThrowawayServer {
    fn drop(&mut self) {
        // An immediate shutdown, unlike a kill, gives the shared memory back.
        let _ = self.thaw().and_then(|()| self.signal("QUIT"));
        self.postmaster.take().map(|mut postmaster| postmaster.wait());
    }
}

fn programs() -> io::Result<PathBuf> {
    let installed = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = installed
        .map(|version| version.path().join("bin"))
        .filter(|bin| bin.join("initdb").exists())
        .max();
    let found = std::env::var_os("PG_BIN").map(PathBuf::from).or(newest);
    found.ok_or_else(|| io::Error::other("install Debian's postgresql package, or set PG_BIN"))
}

fn output(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy_owned(output.stdout));
    }
    let (program, said) =
        (command.get_program().display(), String::from_utf8_lossy(&output.stderr));
    Err(io::Error::other(format!("{program} failed: {said}")))
}
