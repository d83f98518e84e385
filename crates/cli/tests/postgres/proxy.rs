//! A relay in front of a test's server, which can lose a reply.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

/// The reply to the first request with this in it is lost.
pub(crate) const MARK: &str = "lose-the-reply";

pub(crate) struct Proxy {
    pub(crate) port: u16,
    has_cut: Arc<AtomicBool>,
}

impl Proxy {
    pub(crate) fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), has_cut: Arc::default() };
        let has_cut = proxy.has_cut.clone();
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).unwrap();
                relay(client, server, has_cut.clone());
            }
        });
        proxy
    }

    pub(crate) fn has_cut(&self) -> bool {
        self.has_cut.load(SeqCst)
    }
}

fn relay(client: TcpStream, server: TcpStream, has_cut: Arc<AtomicBool>) {
    let is_doomed = Arc::new(AtomicBool::new(false));
    let (from, to, dooms) =
        (client.try_clone().unwrap(), server.try_clone().unwrap(), is_doomed.clone());
    thread::spawn(move || {
        pump(from, to, |request| {
            let is_marked = request.windows(MARK.len()).any(|bytes| bytes == MARK.as_bytes());
            dooms.fetch_or(is_marked && !has_cut.swap(true, SeqCst), SeqCst);
            true
        })
    });
    // The server answers only once it has committed.
    thread::spawn(move || pump(server, client, |_| !is_doomed.load(SeqCst)));
}

fn pump(mut from: TcpStream, mut to: TcpStream, passes: impl Fn(&[u8]) -> bool) -> io::Result<()> {
    let mut buffer = [0; 1 << 16];
    loop {
        let len = from.read(&mut buffer)?;
        if len == 0 || !passes(&buffer[..len]) {
            return to.shutdown(Shutdown::Both);
        }
        to.write_all(&buffer[..len])?;
    }
}
