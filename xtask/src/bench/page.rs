//! What the web page asks of `serve`, over HTTP: a million rows and 1,000 cards, against 2,000 and 10.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::runtime::Runtime;

use super::{
    Comparison, Unit, compare, latency::micros_since, mcp::fill, median_of, process::Process,
    scratch,
};

const REQUESTS: usize = 15;

#[derive(Deserialize)]
struct Ready {
    page: String,
}

pub(super) fn tree() -> Result<Comparison> {
    large_against_small("tree?limit=500")
}

pub(super) fn board() -> Result<Comparison> {
    large_against_small("board?query=")
}

fn large_against_small(path: &str) -> Result<Comparison> {
    let (binary, runtime) = (crate::flowledger("release")?, Runtime::new()?);
    let side = |rows, cards| {
        let dir = scratch()?;
        runtime.block_on(fill(dir.path(), rows, cards))?;
        let mut serve = Process::start(&binary, dir.path(), &["serve", "--json"])?;
        let Ready { page } = serde_json::from_str(&serve.line()?)?;
        anyhow::Ok(move || {
            let _alive = (&dir, &serve);
            let (host, token) =
                page.trim_start_matches("http://").split_once("/?").context("no token")?;
            median_of(REQUESTS, || time_request(host, &format!("/api/{path}&{token}")))
        })
    };
    compare(Unit::Cost("us"), side(1_000_000, 1_000)?, side(2_000, 10)?)
}

fn time_request(host: &str, target: &str) -> Result<f64> {
    let (began, mut answer) = (Instant::now(), String::new());
    let mut stream = TcpStream::connect(host)?;
    stream.write_all(
        format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    stream.read_to_string(&mut answer)?;
    ensure!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    Ok(micros_since(began))
}
