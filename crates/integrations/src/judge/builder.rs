//! Sets up an [`LlmJudge`], and refuses a setup that could never work.

use std::{env, net::IpAddr, sync::Arc, time::Duration};

use flowledger::acceptance::Route;
use parking_lot::Mutex;
use reqwest::{Url, redirect};
use rustls_platform_verifier::BuilderVerifierExt;
use secrecy::{ExposeSecret, SecretString};

use super::{LlmJudge, Wire, request::Dialect};

/// The client always sends a key. Servers that need none ignore this one.
const NO_KEY: &str = "none";
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The settings of an [`LlmJudge`].
#[derive(Debug, Clone)]
#[must_use]
pub struct LlmJudgeBuilder {
    wire: Wire,
    model: String,
    base_url: String,
    key: Key,
    effort: Option<String>,
    sends_temperature: bool,
}

#[derive(Debug, Clone)]
enum Key {
    Variable(String),
    Given(SecretString),
}

/// Why an [`LlmJudge`] could not be built. No message holds the key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The model's name is blank.
    #[error("the judge needs a model name")]
    Model,
    /// This environment variable holds no key.
    #[error("the environment variable {0} must hold the judge's key")]
    KeyMissing(String),
    /// The key could not go into a header.
    #[error("the judge's key is empty, or holds characters that no key has")]
    KeyMalformed,
    /// The base URL is unfit.
    #[error("the judge's base URL must be http(s)://host/path, with no credentials or query")]
    BaseUrl,
    /// The HTTP client could not be built.
    #[error("the judge's HTTP client could not be built: {0}")]
    Client(String),
}

impl LlmJudgeBuilder {
    pub(super) fn new(wire: Wire, model: String) -> Self {
        let provider = wire.provider();
        let (base_url, key) =
            (provider.base_url.into(), Key::Variable(provider.key_variable.into()));
        Self { wire, model, base_url, key, effort: None, sends_temperature: true }
    }

    /// Sends requests below this URL, such as `http://localhost:8000/v1`.
    pub fn base_url(self, base_url: impl Into<String>) -> Self {
        Self { base_url: base_url.into(), ..self }
    }

    /// Reads the key from this environment variable.
    pub fn key_variable(self, name: impl Into<String>) -> Self {
        Self { key: Key::Variable(name.into()), ..self }
    }

    /// Uses a key that the host has from a secret store of its own.
    pub fn key(self, key: &str) -> Self {
        Self { key: Key::Given(key.trim().into()), ..self }
    }

    /// For a server that needs no key.
    pub fn without_key(self) -> Self {
        self.key(NO_KEY)
    }

    /// Asks for a reasoning effort: `none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`.
    /// Any other word yields to the model's default, and the run's contract records that.
    pub fn effort(self, effort: impl Into<String>) -> Self {
        Self { effort: Some(effort.into()), ..self }
    }

    /// Sends no temperature. Nor is one sent with an [`effort`](Self::effort), or once the endpoint
    /// has refused it by name.
    pub fn without_temperature(self) -> Self {
        Self { sends_temperature: false, ..self }
    }

    /// Reads the key and checks the settings. It makes no request.
    pub fn build(self) -> Result<LlmJudge, SetupError> {
        if self.model.trim().is_empty() {
            return Err(SetupError::Model);
        }
        let key: SecretString = match self.key {
            Key::Given(key) => key,
            Key::Variable(name) => {
                env::var(&name).map_err(|_| SetupError::KeyMissing(name))?.trim().into()
            }
        };
        let text = key.expose_secret();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(SetupError::KeyMalformed);
        }
        let url = Url::parse(&self.base_url).ok().filter(is_plain).ok_or(SetupError::BaseUrl)?;
        let provider = self.wire.provider();
        let dialect = Dialect::guess(&self.model, self.sends_temperature);
        Ok(LlmJudge {
            client: client(&url).map_err(|error| SetupError::Client(error.to_string()))?,
            wire: self.wire,
            endpoint: format!("{}/{}", url.as_str().trim_end_matches('/'), provider.path),
            key,
            route: Route {
                provider: provider.name.to_owned(),
                model: self.model,
                reasoning_effort: self.effort,
            },
            dialect: Arc::new(Mutex::new(dialect)),
        })
    }
}

fn is_plain(url: &Url) -> bool {
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    let has_suffix = url.query().is_some() || url.fragment().is_some();
    matches!(url.scheme(), "http" | "https") && !has_credentials && !has_suffix
}

fn client(url: &Url) -> Result<reqwest::Client, Box<dyn std::error::Error>> {
    let http = reqwest::Client::builder().tls_backend_preconfigured(tls()?);
    // A redirect would carry the key and the evidence to a host that nobody chose.
    let mut http = http.redirect(redirect::Policy::none());
    // Streaming is not used, so a connection is idle for as long as the model reasons.
    http = http.tcp_keepalive(KEEPALIVE_INTERVAL).connect_timeout(CONNECT_TIMEOUT);
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        http = http.no_proxy();
    }
    Ok(http.build()?)
}

/// Names its provider, so that the host need not install one for the whole process.
fn tls() -> Result<rustls::ClientConfig, rustls::Error> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_platform_verifier()?
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}
