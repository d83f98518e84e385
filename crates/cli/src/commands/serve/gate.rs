//! The options that say how a claim of completion is examined.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use flowledger::acceptance::{Acceptance, Check, JudgeTimeouts, Score, Terms};
use flowledger_integrations::acp::AcpHost;

use super::agent::parse_duration;
use crate::token::Token;

#[derive(Args)]
#[command(next_help_heading = "Acceptance")]
pub(super) struct GateOptions {
    /// A shell command that must succeed in the workspace before any card passes; may be repeated
    #[arg(long, value_name = "COMMAND", requires = "agent")]
    check: Vec<String>,
    /// Have a model judge every claim, through an endpoint of this kind
    #[arg(long, value_name = "API", requires_all = ["agent", "judge_model"])]
    judge: Option<Api>,
    /// The judge's model
    #[arg(long, value_name = "NAME", requires = "judge")]
    judge_model: Option<String>,
    /// The judge's endpoint, such as http://localhost:8000/v1 [default: the provider's]
    #[arg(long, value_name = "URL", requires = "judge")]
    judge_url: Option<String>,
    /// The environment variable that holds the judge's key; agents never inherit it
    #[arg(long = "judge-key-env", value_name = "NAME", default_value = "FLOWLEDGER_JUDGE_KEY")]
    pub(super) key_variable: String,
    /// The judge's endpoint needs no key
    #[arg(long, requires = "judge_url")]
    judge_no_key: bool,
    /// The judge's reasoning effort, such as low or high
    #[arg(long, value_name = "EFFORT", requires = "judge")]
    judge_effort: Option<String>,
    /// Send the judge no temperature
    #[arg(long, requires = "judge")]
    judge_no_temperature: bool,
    /// How long one request to the judge may take [default: 20m]
    #[arg(long, value_name = "TIME", requires = "judge", value_parser = parse_duration)]
    judge_timeout: Option<Duration>,
    /// How long a judging may take with its retries [default: 3 times --judge-timeout, plus 5m]
    #[arg(long, value_name = "TIME", requires = "judge", value_parser = parse_duration)]
    judge_total_timeout: Option<Duration>,
    /// The score from 0 to 1 that a card must reach, unless it names its own
    #[arg(long, value_name = "SCORE", requires = "judge", value_parser = score)]
    threshold: Option<Score>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Api {
    Openai,
    Anthropic,
}

fn score(text: &str) -> Result<Score> {
    Ok(Score::try_from(text.parse::<f64>()?)?)
}

impl GateOptions {
    pub(super) fn acceptance(&self, host: &AcpHost, token: &Token) -> Result<Acceptance> {
        let checks = self.check.iter().map(Check::shell).collect();
        let terms = Terms { checks, threshold: self.threshold, ..Terms::default() };
        terms.validate()?;
        let acceptance = Acceptance::new(host.clone()).terms(terms).secret(&token.to_string());
        let mut timeouts = self.judge_timeout.map_or_default(JudgeTimeouts::per_request);
        timeouts.total = self.judge_total_timeout.unwrap_or(timeouts.total);
        let acceptance = acceptance.judge_timeouts(timeouts);
        match self.judge.zip(self.judge_model.as_deref()) {
            Some((api, model)) => self.judged(acceptance, api, model),
            None => Ok(acceptance),
        }
    }

    #[cfg(not(feature = "judge"))]
    fn judged(&self, _: Acceptance, _: Api, _: &str) -> Result<Acceptance> {
        anyhow::bail!("this flowledger was built without the feature `judge`")
    }

    #[cfg(feature = "judge")]
    fn judged(&self, acceptance: Acceptance, api: Api, model: &str) -> Result<Acceptance> {
        use flowledger_integrations::judge::{LlmJudge, Wire};

        let wire = match api {
            Api::Openai => Wire::OpenAi,
            Api::Anthropic => Wire::Anthropic,
        };
        let mut judge = LlmJudge::builder(wire, model).key_variable(&self.key_variable);
        if let Some(url) = &self.judge_url {
            judge = judge.base_url(url);
        }
        if let Some(effort) = &self.judge_effort {
            judge = judge.effort(effort);
        }
        if self.judge_no_key {
            judge = judge.without_key();
        }
        if self.judge_no_temperature {
            judge = judge.without_temperature();
        }
        Ok(acceptance.judge(judge.build()?))
    }
}
