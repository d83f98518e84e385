//! What the events of a child's log say of its turns and their usage.

use flowledger_ledger::{
    event::Ending, signal::EndStatus, text::FailureReason, time::Timestamp, usage::ModelUsage,
};
use serde::{Deserialize, Serialize};

use super::{
    event::{Data, Event},
    parse_stop_reason,
};
use crate::dialect::{extract_reason, millis_between, summary::SummaryBuilder};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TurnReader {
    started_at: Option<Timestamp>,
    /// The messages that wait in the inbox. The host settles a child only when there is none.
    inbox_length: u64,
    /// The last turn's ending, until the inbox is empty or another turn starts.
    pending_ending: Option<(Ending, Option<FailureReason>)>,
}

impl TurnReader {
    /// Reads an event of type `kind`. A child that `is_waiting` for children of its own has not
    /// finished when its turn ends.
    pub(super) fn read_event(
        &mut self,
        log: &mut SummaryBuilder,
        kind: &str,
        event: &Event<'_>,
        is_waiting: impl FnOnce() -> bool,
    ) {
        let at = event.time.instant();
        match kind {
            "turn/start" => {
                (self.started_at, self.pending_ending) = (at, None);
                log.start_turn(at);
            }
            "assistant/message" => add_request(log, &event.data.fields(), at),
            "agent/inbox/spliced" => {
                let data = event.data.fields();
                let length = self.inbox_length.saturating_sub(data.removed_count.count_or_zero());
                self.inbox_length = length.saturating_add(data.inserted.items().count() as u64);
            }
            "turn/end" => self.end_turn(log, &event.data.fields(), at),
            _ => return,
        }
        if let Some((ending, reason)) =
            self.pending_ending.take_if(|_| self.inbox_length == 0 && !is_waiting())
        {
            log.set_ending(Some(ending), reason, at);
        }
    }

    fn end_turn(&mut self, log: &mut SummaryBuilder, data: &Data<'_>, at: Option<Timestamp>) {
        let end = data.reason.fields();
        let word = end.kind.or_empty();
        // These close a turn that a fork copied or that a crash cut short, at a later time.
        if matches!(&*word, "forked" | "interrupted") {
            return;
        }
        self.pending_ending = match parse_stop_reason(&word) {
            EndStatus::Completed => Some((Ending::Ok, None)),
            EndStatus::Killed => Some((Ending::Cancelled, None)),
            EndStatus::Failed => {
                let message = end.error.fields().message.get().unwrap_or(word);
                Some((Ending::Error, extract_reason(&message).into_option()))
            }
            EndStatus::Vanished | EndStatus::Other(_) => None,
        };
        log.set_ending(None, None, at);
        log.add_duration(millis_between(self.started_at.take(), at));
    }
}

fn add_request(log: &mut SummaryBuilder, data: &Data<'_>, at: Option<Timestamp>) {
    let (message, tokens) = (data.message.fields(), data.usage.fields());
    let mut usage = ModelUsage::request(message.source.fields().model.get().as_deref());
    usage.input_tokens = tokens.input_tokens.count_or_zero();
    usage.output_tokens = tokens.output_tokens.count_or_zero();
    usage.cache_read_tokens = tokens.cache_read_tokens.count_or_zero();
    usage.cache_write_tokens = tokens.cache_write_tokens.count_or_zero();
    usage.unclassified_tokens =
        tokens.total_tokens.count_or_zero().saturating_sub(usage.total_tokens());
    log.add_request(&message.id.or_empty(), usage, at);
}
