//! What the rows of a child's transcript say of its turns.

use flowledger_ledger::event::Ending;

use super::{
    is_dispatch_tool,
    row::{Message, Row},
};
use crate::dialect::{extract_reason, summary::SummaryBuilder};

/// The host's own row after it has stopped a child.
const INTERRUPTED: [&str; 2] =
    ["[Request interrupted by user]", "[Request interrupted by user for tool use]"];

/// Reads a user row: a tool result, a prompt or an interruption.
pub(super) fn read_user_row(log: &mut SummaryBuilder, row: &Row<'_>, message: &Message<'_>) {
    let at = row.timestamp.instant();
    let is_result = message.content.objects().any(|block| block.r#type.is("tool_result"));
    if is_result || !log.insert_record_id(&row.uuid.or_empty()) {
        return;
    }
    if INTERRUPTED.contains(&message.get_text().trim()) {
        log.set_ending(Some(Ending::Cancelled), None, at);
    } else {
        log.start_turn(at);
    }
}

/// Reads an assistant row. A child that `is_waiting` for children of its own has not finished when
/// its turn ends.
pub(super) fn read_assistant_row(
    log: &mut SummaryBuilder,
    row: &Row<'_>,
    message: &Message<'_>,
    is_waiting: bool,
) {
    // A forked child's transcript begins with its caller's message that started it.
    let is_spawning_message =
        !log.has_turns() && message.content.objects().any(|block| is_dispatch_tool(block.name));
    let request = format!("{}{}", message.id.or_empty(), row.request_id.or_empty());
    let usage = message.usage.fields().to_model_usage(message.model.get().as_deref());
    let at = row.timestamp.instant();
    if is_spawning_message || !log.add_request(&request, usage, at) {
        return;
    }
    if row.is_api_error_message.is_set() {
        let reason = extract_reason(&message.get_text()).into_option();
        log.set_ending(Some(Ending::Error), reason, at);
    } else if !message.model.is("<synthetic>") {
        let has_finished = message.stop_reason.is("end_turn") && !is_waiting;
        log.set_ending(has_finished.then_some(Ending::Ok), None, at);
    }
}
