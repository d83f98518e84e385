//! The body of a request, in the parameters that its endpoint accepts.

use flowledger::acceptance::Question;
use serde_json::{Value, json};

use super::Wire;

/// OpenAI's models that refuse `max_tokens`. Other servers may know only that.
const REASONING_MODEL_PREFIXES: [&str; 5] = ["gpt-5", "gpt-6", "o1", "o3", "o4"];
/// The token limit at a high effort, which has to exceed the largest thinking budget.
const HIGH_EFFORT_TOKENS: u32 = 32_000;

/// The choices between parameters on which endpoints and models differ.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    sends_temperature: bool,
    uses_max_completion_tokens: bool,
    /// Anthropic's newer models take an effort, and the older ones a budget of tokens.
    uses_adaptive_thinking: bool,
    has_efforts_above_high: bool,
    can_disable_thinking: bool,
}

impl Dialect {
    pub(super) fn guess(model: &str, sends_temperature: bool) -> Self {
        let base_model = model.strip_prefix("ft:").unwrap_or(model);
        Self {
            sends_temperature,
            uses_max_completion_tokens: REASONING_MODEL_PREFIXES
                .iter()
                .any(|prefix| base_model.starts_with(prefix)),
            uses_adaptive_thinking: model.contains("claude"),
            has_efforts_above_high: true,
            can_disable_thinking: true,
        }
    }

    /// Changes the choice that `refusal` names in `body`. Returns whether there was one.
    pub(super) fn adapt(&mut self, body: &Value, refusal: &str) -> bool {
        let is_refused = |parameter| body.get(parameter).is_some() && refusal.contains(parameter);
        let effort = body["output_config"]["effort"].as_str();
        if is_refused("temperature") {
            self.sends_temperature = false;
        } else if body.get("max_tokens").is_some() && refusal.contains("max_completion_tokens")
            || is_refused("max_tokens") && refusal.contains("support")
        {
            self.uses_max_completion_tokens = true;
        } else if is_refused("max_completion_tokens") {
            self.uses_max_completion_tokens = false;
        } else if matches!(effort, Some("xhigh" | "max")) && refusal.contains("effort") {
            self.has_efforts_above_high = false;
        } else if is_refused("thinking") && body["thinking"]["type"] == "disabled" {
            self.can_disable_thinking = false;
        } else if is_refused("thinking")
            || effort.is_some() && ["effort", "output_config"].iter().any(|it| refusal.contains(it))
        {
            self.uses_adaptive_thinking = !self.uses_adaptive_thinking;
        } else {
            return false;
        }
        true
    }

    pub(super) fn build_body(self, wire: Wire, question: &Question) -> Value {
        let Question { route, prompt, temperature, output_tokens_max, .. } = question;
        let mut body = json!({
            "model": route.model,
            "messages": [{"role": "user", "content": prompt}],
            "stream": false,
        });
        let is_completion_limit = wire == Wire::OpenAi && self.uses_max_completion_tokens;
        let limit_name = if is_completion_limit { "max_completion_tokens" } else { "max_tokens" };
        body[limit_name] = json!(output_tokens_max);
        match (wire, route.reasoning_effort.as_deref()) {
            (_, None) if self.sends_temperature => body["temperature"] = json!(temperature),
            (_, None) => {}
            (Wire::OpenAi, Some(effort)) => body["reasoning_effort"] = json!(effort),
            (Wire::Anthropic, Some(effort)) => {
                self.add_thinking(&mut body, effort);
                if matches!(effort, "high" | "xhigh" | "max") {
                    body[limit_name] = json!(HIGH_EFFORT_TOKENS.max(*output_tokens_max));
                }
            }
        }
        body
    }

    fn add_thinking(self, body: &mut Value, effort: &str) {
        let (effort, budget_tokens) = match effort {
            "none" if self.can_disable_thinking => {
                return body["thinking"] = json!({"type": "disabled"});
            }
            "none" => return,
            "minimal" | "low" => ("low", 1_024),
            "medium" => (effort, 8_000),
            _ => (if self.has_efforts_above_high { effort } else { "high" }, 24_000),
        };
        if self.uses_adaptive_thinking {
            body["thinking"] = json!({"type": "adaptive"});
            body["output_config"] = json!({"effort": effort});
        } else {
            body["thinking"] = json!({"type": "enabled", "budget_tokens": budget_tokens});
        }
    }
}
