//! What the rows of a child's rollout say of its turns and their usage.

use flowledger_ledger::{event::Ending, text::FailureReason, time::Timestamp, usage::ModelUsage};
use serde::{Deserialize, Serialize};

use super::row::{Item, TokenInfo, Tokens};
use crate::dialect::{extract_reason, summary::SummaryBuilder};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TurnReader {
    model: Option<String>,
    /// The host's cumulative counts, which it repeats, and which include a fork's parent's tokens.
    previous_totals: TokenCounts,
    /// Whether the host logs a `token_usage_record` per request, which `token_count` then repeats.
    has_usage_records: bool,
    /// Whether the current turn has an `error` event.
    has_error: bool,
    error_reason: Option<FailureReason>,
}

/// `input` includes `cache_read` and `cache_write`, and `output` includes reasoning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct TokenCounts {
    input: u64,
    cache_read: u64,
    cache_write: u64,
    output: u64,
    total: u64,
}

impl From<Tokens<'_>> for TokenCounts {
    fn from(tokens: Tokens<'_>) -> Self {
        let input = tokens.input_tokens.count_or_zero();
        let output = tokens.output_tokens.count_or_zero();
        Self {
            input,
            cache_read: tokens.cached_input_tokens.count_or_zero(),
            cache_write: tokens.cache_write_input_tokens.count_or_zero(),
            output,
            total: tokens.total_tokens.count_or_zero().max(input.saturating_add(output)),
        }
    }
}

impl TokenCounts {
    /// The increase since `previous`. A lower total means that the counters were reset.
    fn subtract_totals(self, previous: Self) -> Self {
        let Some(total) = self.total.checked_sub(previous.total) else { return self };
        Self {
            input: self.input.saturating_sub(previous.input),
            cache_read: self.cache_read.saturating_sub(previous.cache_read),
            cache_write: self.cache_write.saturating_sub(previous.cache_write),
            output: self.output.saturating_sub(previous.output),
            total,
        }
    }

    fn to_model_usage(self, model: Option<&str>) -> ModelUsage {
        let mut usage = ModelUsage::request(model);
        usage.cache_read_tokens = self.cache_read.min(self.input);
        usage.cache_write_tokens = self.cache_write.min(self.input - usage.cache_read_tokens);
        usage.input_tokens = self.input - usage.cache_read_tokens - usage.cache_write_tokens;
        usage.output_tokens = self.output;
        usage.unclassified_tokens = self.total.saturating_sub(usage.total_tokens());
        usage
    }
}

impl TurnReader {
    /// Reads a row that a fork copied, whose totals are the baseline of the fork's own.
    pub(super) fn read_inherited_row(&mut self, item: &Item<'_>) {
        if item.r#type.is("token_count") {
            self.advance_totals(&item.info.fields());
        }
    }

    /// Reads one of the thread's own rows, whose type is `row_type`.
    pub(super) fn read_row(
        &mut self,
        log: &mut SummaryBuilder,
        row_type: &str,
        item: &Item<'_>,
        at: Option<Timestamp>,
    ) {
        let is_own_thread = item.thread_id.get().is_none_or(|id| id == log.session().as_str());
        match row_type {
            "turn_context" if let Some(model) = item.model.get() => self.model = Some(model.into()),
            "token_usage_record" if is_own_thread && let Some(tokens) = item.usage.get() => {
                self.has_usage_records = true;
                let model = item.model.get();
                let usage = TokenCounts::from(tokens)
                    .to_model_usage(model.as_deref().or(self.model.as_deref()));
                log.add_request(&item.response_id.or_empty(), usage, at);
            }
            "event_msg" => self.read_event(log, item, at),
            _ => {}
        }
    }

    fn read_event(&mut self, log: &mut SummaryBuilder, event: &Item<'_>, at: Option<Timestamp>) {
        let (ending, reason) = match &*event.r#type.or_empty() {
            _ if event.is_turn_start() => {
                (self.has_error, self.error_reason) = (false, None);
                return log.start_turn(at);
            }
            "token_count" if !self.has_usage_records => {
                if let Some(counts) = self.advance_totals(&event.info.fields()) {
                    log.add_request("", counts.to_model_usage(self.model.as_deref()), at);
                }
                return;
            }
            "error" => {
                self.has_error = true;
                self.error_reason = extract_reason(&event.message.or_empty()).into_option();
                return;
            }
            "task_complete" | "turn_complete" if event.error.is_given() || self.has_error => {
                let message = event.error.fields().message.or(event.error.cast()).or_empty();
                let reason = extract_reason(&message).into_option().or(self.error_reason.take());
                (Some(Ending::Error), reason)
            }
            "task_complete" | "turn_complete" => (Some(Ending::Ok), None),
            // With any other reason, such as `replaced`, the child continues in another turn.
            "turn_aborted" => (event.reason.is("interrupted").then_some(Ending::Cancelled), None),
            _ => return,
        };
        self.has_error = false;
        log.set_ending(ending, reason, at);
        log.add_duration(event.duration_ms.count());
    }

    /// The counts of the request that `info` reports, unless it repeats the previous event.
    fn advance_totals(&mut self, info: &TokenInfo<'_>) -> Option<TokenCounts> {
        let totals = TokenCounts::from(info.total_token_usage.or(info.last_token_usage).get()?);
        let previous = std::mem::replace(&mut self.previous_totals, totals);
        // After a context overflow the host sets the total to the window's size, with no request.
        let is_overflow =
            totals.input == 0 && info.model_context_window.count() == Some(totals.total);
        (totals != previous && !is_overflow).then(|| {
            info.last_token_usage.get().map_or_else(|| totals.subtract_totals(previous), Into::into)
        })
    }
}
