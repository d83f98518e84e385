//! A datagram socket that wakes the inbox's owner.
//!
//! A thread of its own waits on it, since the host's runtime need not have an I/O driver.

use std::{
    fs,
    io::{self, ErrorKind},
    os::unix::net::UnixDatagram,
    thread,
};

use tokio::sync::mpsc;

use super::{Inbox, SocketPath};

const NAME: &str = "bell";

/// Rings until it is dropped.
pub(super) struct Bell {
    address: SocketPath,
    /// Still reaches the thread when the socket has lost its name.
    cord: UnixDatagram,
}

impl Bell {
    /// Sends to `rung` on every ring. Drop its receiver before the bell, to end the thread.
    pub(super) fn hang(inbox: &Inbox, rung: mpsc::Sender<()>) -> io::Result<Self> {
        let (socket, address) = inbox.bind(NAME, |path| UnixDatagram::bind(path))?;
        let cord = cord(&address)?;
        let listen = move || {
            while !rung.is_closed() {
                match socket.recv(&mut [0]) {
                    Err(error) if error.kind() != ErrorKind::Interrupted => break,
                    _ => drop(rung.try_send(())),
                }
            }
        };
        thread::Builder::new()
            .name("flowledger-inbox".into())
            .stack_size(64 << 10)
            .spawn(listen)?;
        Ok(Self { address, cord })
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.address);
        let _ = self.cord.send(&[0]);
    }
}

fn cord(address: &SocketPath) -> io::Result<UnixDatagram> {
    let cord = UnixDatagram::unbound()?;
    cord.set_nonblocking(true)?;
    cord.connect(address).map(|()| cord)
}

pub(super) fn ring(inbox: &Inbox) -> bool {
    match inbox.socket(NAME).and_then(|address| cord(&address)?.send(&[0])) {
        Ok(_) => true,
        // Earlier rings are still to be heard.
        Err(error) => error.kind() == ErrorKind::WouldBlock,
    }
}
