//! An acceptance judge on OpenAI-compatible and Anthropic endpoints.
//!
//! ```no_run
//! use flowledger_integrations::judge::{LlmJudge, Wire};
//!
//! // Reads ANTHROPIC_API_KEY.
//! let hosted = LlmJudge::builder(Wire::Anthropic, "your-model").effort("high").build()?;
//! let local = LlmJudge::builder(Wire::OpenAi, "your-model")
//!     .base_url("http://localhost:8000/v1")
//!     .without_key()
//!     .build()?;
//! # Ok::<(), flowledger_integrations::judge::SetupError>(())
//! ```

mod builder;
mod request;
mod response;

use std::sync::Arc;

use flowledger::acceptance::{Answer, Judge, JudgeError, JudgeModel, Question, Redactor, Route};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

pub use self::builder::{LlmJudgeBuilder, SetupError};
use self::request::Dialect;

const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
const ANTHROPIC_VERSION: &str = "2023-06-01";
/// How often one question is sent again with other parameters.
const ADAPTATIONS_MAX: usize = 3;

/// The format of requests and answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wire {
    /// OpenAI's chat completions, which many other servers speak too.
    OpenAi,
    /// Anthropic's messages.
    Anthropic,
}

struct Provider {
    name: &'static str,
    path: &'static str,
    base_url: &'static str,
    key_variable: &'static str,
}

impl Wire {
    fn provider(self) -> Provider {
        match self {
            Self::OpenAi => Provider {
                name: "openai",
                path: "chat/completions",
                base_url: "https://api.openai.com/v1",
                key_variable: "OPENAI_API_KEY",
            },
            Self::Anthropic => Provider {
                name: "anthropic",
                path: "messages",
                base_url: "https://api.anthropic.com/v1",
                key_variable: "ANTHROPIC_API_KEY",
            },
        }
    }
}

/// A [`Judge`] that asks a model over HTTP. The host's runtime needs its I/O driver for it.
#[derive(Debug, Clone)]
pub struct LlmJudge {
    client: reqwest::Client,
    wire: Wire,
    endpoint: String,
    key: SecretString,
    route: Route,
    /// The parameters that the endpoint accepted last.
    dialect: Arc<Mutex<Dialect>>,
}

impl LlmJudge {
    /// Starts from the provider's own endpoint, and its usual environment variable for the key.
    pub fn builder(wire: Wire, model: impl Into<String>) -> LlmJudgeBuilder {
        LlmJudgeBuilder::new(wire, model.into())
    }

    async fn request(&self, question: &Question) -> Result<Answer, JudgeError> {
        let route = &question.route;
        if route.provider != self.route.provider {
            return Err(JudgeError::RouteUnavailable(route.to_string()));
        }
        let mut dialect = *self.dialect.lock();
        let mut adaptations_left = ADAPTATIONS_MAX;
        loop {
            let body = dialect.build_body(self.wire, question);
            let answer = self.send(&body).await;
            // A model's name does not tell which parameters it takes, but a refusal names them.
            match &answer {
                Err(JudgeError::Request(refusal))
                    if adaptations_left > 0 && dialect.adapt(&body, refusal) =>
                {
                    adaptations_left -= 1;
                }
                Err(_) => return answer,
                Ok(_) => {
                    *self.dialect.lock() = dialect;
                    return answer;
                }
            }
        }
    }

    async fn send(&self, body: &Value) -> Result<Answer, JudgeError> {
        let request = self.client.post(&self.endpoint).header(CONTENT_TYPE, "application/json");
        let key = self.key.expose_secret();
        let (request, name, credential) = match self.wire {
            Wire::OpenAi => (request, "authorization", format!("Bearer {key}")),
            Wire::Anthropic => {
                (request.header("anthropic-version", ANTHROPIC_VERSION), "x-api-key", key.into())
            }
        };
        let mut credential = HeaderValue::try_from(credential)
            .map_err(|_| JudgeError::Request(SetupError::KeyMalformed.to_string()))?;
        credential.set_sensitive(true);
        let sent = request.header(name, credential).body(body.to_string()).send().await;
        response::read(sent, self.wire, &self.hide_secrets(Redactor::default())).await
    }
}

impl Judge for LlmJudge {
    fn model(&self) -> JudgeModel {
        let efforts = EFFORTS.map(str::to_owned).into();
        JudgeModel { route: self.route.clone(), efforts, ..JudgeModel::default() }
    }

    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Result<Answer, JudgeError>> {
        self.request(question).boxed()
    }

    fn hide_secrets(&self, redactor: Redactor) -> Redactor {
        redactor.with_secret(self.key.expose_secret())
    }
}
