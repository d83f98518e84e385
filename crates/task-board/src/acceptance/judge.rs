//! What the gate needs of a judge model.

use std::{fmt, time::Duration};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{AnomalyKind, Redactor};

/// Sends one prompt to a model and returns its answer.
///
/// The gate writes the prompt, reads the scores, keeps the time and retries, so an implementation
/// does none of that. Several questions are asked at once, and a future may be dropped.
pub trait Judge: Send + Sync + 'static {
    /// The model that new runs are judged by. It is read when the board opens.
    fn model(&self) -> JudgeModel;

    /// Makes one request.
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Result<Answer, JudgeError>>;

    /// Adds this judge's key to `redactor`. The gate then keeps the key out of prompts, records
    /// and the environment of checks.
    fn hide_secrets(&self, redactor: Redactor) -> Redactor {
        redactor
    }
}

/// A judge's model, and the reasoning effort that is wanted of it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JudgeModel {
    /// The model, with the effort that is asked for.
    pub route: Route,
    /// Who chose it.
    pub source: ModelSource,
    /// The efforts that the model declares. Any other yields to `default_effort`.
    pub efforts: Vec<String>,
    /// The model's own effort.
    pub default_effort: Option<String>,
}

/// Where questions go.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// Who serves the model.
    pub provider: String,
    /// The model's id there.
    pub model: String,
    /// How hard it should think.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<String>,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.model)
    }
}

/// Who chose the judge's model.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ModelSource {
    /// A setting names it.
    #[default]
    Explicit,
    /// It is the host's default model.
    Inherit,
}

/// One request. It has no `Debug`, so that the prompt stays out of logs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Question {
    /// The route that was frozen when the run started.
    pub route: Route,
    /// The only message, in the user's role.
    pub prompt: String,
    /// The sampling temperature.
    pub temperature: f64,
    /// The most tokens that the answer may take.
    pub output_tokens_max: u32,
}

impl Question {
    /// A question with the gate's usual sampling settings.
    pub fn new(route: Route, prompt: String) -> Self {
        Self { route, prompt, temperature: 0.2, output_tokens_max: 16_384 }
    }
}

/// What the model said.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Answer {
    /// Its text, without any hidden reasoning.
    pub text: String,
    /// Whether it was stopped before its end. Scores in such an answer do not count.
    pub truncated: bool,
    /// What it cost, if the provider says.
    pub tokens: Option<Tokens>,
}

/// The tokens of one request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tokens {
    /// In the prompt.
    pub input: u64,
    /// In the answer.
    pub output: u64,
    /// Spent on reasoning.
    pub reasoning: u64,
}

/// Why a request gave no answer. Its text is redacted and cut before it is stored.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JudgeError {
    /// This judge cannot reach the question's route, and made no request.
    #[error("no judge serves {0}")]
    RouteUnavailable(String),
    /// The credentials were refused.
    #[error("the judge did not let us in: {0}")]
    Auth(String),
    /// A rate limit, an overload or a network fault. The gate tries again.
    #[error("the judge is unavailable: {detail}")]
    Unavailable {
        /// What happened.
        detail: String,
        /// How long the provider asks to be left alone.
        retry_after: Option<Duration>,
    },
    /// No answer came in time. The gate tries again.
    #[error("the judge did not answer in time")]
    Timeout,
    /// The answer is empty, cut short, without scores or not in the wire format. The gate tries
    /// again.
    #[error("the judge's answer is unusable: {0}")]
    Unusable(String),
    /// Any other failure, which a repeat would not cure.
    #[error("the request to the judge failed: {0}")]
    Request(String),
}

impl JudgeError {
    /// The anomaly that this is recorded as.
    pub fn kind(&self) -> AnomalyKind {
        match self {
            Self::RouteUnavailable(_) => AnomalyKind::RouteUnavailable,
            Self::Auth(_) => AnomalyKind::Auth,
            Self::Timeout => AnomalyKind::Timeout,
            Self::Unusable(_) => AnomalyKind::Parse,
            Self::Unavailable { .. } | Self::Request(_) => AnomalyKind::Request,
        }
    }

    /// The least time to wait before asking again; `None` if that is no use.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Unavailable { retry_after, .. } => Some(retry_after.unwrap_or_default()),
            Self::Timeout | Self::Unusable(_) => Some(Duration::ZERO),
            Self::RouteUnavailable(_) | Self::Auth(_) | Self::Request(_) => None,
        }
    }
}
