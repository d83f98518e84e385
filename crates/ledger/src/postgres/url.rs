//! Reading a database's URL. No error quotes it, since any part of a mistyped one can be a password.

use std::{error::Error, path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{CONNECTIONS_MAX, DURATION_MAX, DURATION_MIN, tls};

const URL_BYTES_MAX: usize = 8192;
const CLIENT_OPTIONS: [&str; 18] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "password",
    "port",
    "sslnegotiation",
    "target_session_attrs",
    "tcp_user_timeout",
    "user",
];

/// What is wrong with a database's URL.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the store's URL {0}")]
pub struct BadUrl(pub(super) String);

fn bad<T>(problem: impl Into<String>) -> Result<T, BadUrl> {
    Err(BadUrl(problem.into()))
}

/// All that a URL says.
#[derive(Clone)]
pub(super) struct Target {
    /// Fit for logs and errors.
    pub(super) name: String,
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    pub(super) lease: Duration,
    pub(super) timeout: Duration,
    pub(super) connections: usize,
}

impl Target {
    pub(super) fn parse(url: &str) -> Result<Self, BadUrl> {
        let url = url.trim();
        check_shape(url)?;
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut lease, mut timeout, mut connections) =
            (Duration::from_secs(10), Duration::from_secs(5), 8);
        let (mut mode, mut roots, mut passed_on) = (None, None, Vec::new());
        for (position, option) in (1..).zip(query.split('&').filter(|option| !option.is_empty())) {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            let value = percent_decode_str(value).decode_utf8_lossy();
            match key {
                "sslmode" => mode = Some(value.into_owned()),
                "sslrootcert" => roots = Some(PathBuf::from(&*value)),
                "lease" => lease = seconds(key, &value)?,
                "timeout" => timeout = seconds(key, &value)?,
                "connections" => match value.parse() {
                    Ok(count @ 1..=CONNECTIONS_MAX) => connections = count,
                    _ => return bad(format!("needs `connections` from 1 to {CONNECTIONS_MAX}")),
                },
                key if CLIENT_OPTIONS.contains(&key) => passed_on.push(option),
                _ => {
                    return bad(format!(
                        "has an option that is not supported, in place {position} after the `?`"
                    ));
                }
            }
        }

        let mut config: Config = format!("{address}?{}", passed_on.join("&")).parse().map_err(
            |error: tokio_postgres::Error| {
                BadUrl(format!("cannot be read: {}", error.source().unwrap_or(&error)))
            },
        )?;
        if config.get_hosts().is_empty() {
            return bad("names no host");
        }
        if config.get_application_name().is_none() {
            config.application_name("flowledger");
        }
        let (ssl_mode, tls) = tls::configure(mode, roots)?;
        // A server offers no TLS on a Unix socket, where libpq ignores `sslmode`.
        let is_local = config.get_hostaddrs().is_empty()
            && config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        config.ssl_mode(if is_local { SslMode::Disable } else { ssl_mode });
        Ok(Self { name: name(&config), config, tls, lease, timeout, connections })
    }
}

/// Refuses a URL in which a piece of the password would be taken for the host or the user.
fn check_shape(url: &str) -> Result<(), BadUrl> {
    if url.len() > URL_BYTES_MAX {
        return bad(format!("is longer than {URL_BYTES_MAX} bytes"));
    }
    let Some(("postgres" | "postgresql", rest)) = url.split_once("://") else {
        return bad("must begin with postgres://");
    };
    match rest.split_once('@') {
        Some((login, rest)) if login.contains('?') || rest.contains('@') => {
            bad("has a stray `@` or `?`; in a password or option, write %40 and %3F")
        }
        _ => Ok(()),
    }
}

fn seconds(key: &str, value: &str) -> Result<Duration, BadUrl> {
    let duration = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let (min, max) = (DURATION_MIN.as_secs_f64(), DURATION_MAX.as_secs());
    duration
        .filter(|duration| (DURATION_MIN..=DURATION_MAX).contains(duration))
        .ok_or_else(|| BadUrl(format!("needs `{key}` in seconds, from {min} to {max}")))
}

fn name(config: &Config) -> String {
    let ports = config.get_ports();
    let address = |(position, host): (usize, &Host)| {
        let port = ports.get(position).or(ports.first()).unwrap_or(&5432);
        match host {
            Host::Tcp(host) if host.contains(':') => format!("[{host}]:{port}"),
            Host::Tcp(host) => format!("{host}:{port}"),
            Host::Unix(dir) => format!("{}:{port}", dir.to_string_lossy().replace('/', "%2F")),
        }
    };
    let hosts: Vec<_> = config.get_hosts().iter().enumerate().map(address).collect();
    let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
    format!("postgres://{}/{database}", hosts.join(","))
}
