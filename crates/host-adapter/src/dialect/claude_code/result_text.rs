//! The sentences in which a result says what its row has no field for.

use std::borrow::Cow;

use flowledger_ledger::{
    ids::SessionId,
    signal::{Answer, AnswerKind, Optional, Usage},
    usage::ModelUsage,
};

use super::{notification::find_element, outcome::describe_last_request};
use crate::dialect::{extract_reason, unknown_answer};

/// How the results open that leave a local child running. The next line names it.
const ACKS: [&str; 2] = [
    "Async agent launched successfully.",
    "The agent has not finished. It is waiting for the user",
];
/// The host writes these for a call whose real result it does not have.
const UNKNOWN: [&str; 3] = [
    "[Tool call interrupted: the session ended",
    "[Tool call result not in this copy",
    "[Tool call went to the user's app",
];
const REFUSED: [&str; 9] = [
    "The user doesn't want to",
    "User rejected tool use",
    "[Tool call refused",
    "Permission to use ",
    "Permission for this ",
    "Claude requested permissions to ",
    "Subagent spawn denied",
    "PreToolUse:",
    "Hook PreToolUse:",
];
/// The bracketed ones go on with "skipped", "stopped", "not completed" and the like.
const STOPPED: [&str; 4] =
    ["[Request interrupted", "[Tool call ", "Interrupted by user", "Cancelled: "];
/// The host appends this to a refusal that it wrote for a call that was running.
const STOPPED_AFTER_ALL: &str = "this call was stopped while running, not refused";
/// How the messages open that the host puts in the place of a reply when a request fails.
const HOST_ERRORS: [&str; 12] = [
    "API Error",
    "You've hit your",
    "You've reached your",
    "You're out of",
    "Claude AI usage limit reached",
    "Limit reached",
    "Credit balance is too low",
    "Prompt is too long",
    "Request timed out",
    "Invalid API key",
    "Not logged in",
    "There's an issue with the selected model",
];

fn opens(text: &str, openings: &[&str]) -> bool {
    // Editors and some versions of the host use typographic apostrophes.
    let characters =
        || text.chars().map(|character| if character == '’' { '\'' } else { character });
    openings.iter().any(|opening| characters().take(opening.len()).eq(opening.chars()))
}

/// Whether `reply` is the host's error message. A model can write the same words, but not with a
/// last request of 0 tokens.
pub(super) fn is_host_error(reply: &str, tokens: Option<u64>) -> bool {
    tokens == Some(0) && opens(reply.trim_start(), &HOST_ERRORS)
}

/// The answer for a child that the host calls completed, whose last request had `tokens`.
pub(super) fn classify_reply<'a>(
    get_reply: impl FnOnce() -> Cow<'a, str>,
    tokens: Option<u64>,
) -> Answer {
    let reply = if tokens == Some(0) { get_reply() } else { Cow::default() };
    if is_host_error(&reply, tokens) {
        Answer::error().reason(extract_reason(&reply))
    } else {
        Answer::ok()
    }
}

/// Reads the inside of a `<usage>`, which has elements or `name: value` lines.
pub(super) fn parse_usage(usage: &str) -> Usage {
    let parse_count = |name| {
        let on_line = || usage.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        find_element(usage, name).or_else(on_line)?.trim().parse().ok()
    };
    let tokens = parse_count("total_tokens").or_else(|| parse_count("subagent_tokens"));
    Usage { duration_ms: parse_count("duration_ms"), tokens }
}

/// A teammate's notices come under its name, which its id may begin with.
pub(super) fn acknowledge_teammate(id: Option<Cow<'_, str>>, name: Option<Cow<'_, str>>) -> Answer {
    let name = name.as_deref().or_else(|| Some(id.as_deref()?.split_once('@')?.0));
    if id.is_none() && name.is_none() {
        return unknown_answer("teammate_spawned");
    }
    Answer::new(AnswerKind::Continuable)
        .child(Optional::parse(id.as_deref()))
        .job(Optional::parse(name))
}

/// Reads a result that is no error, since a child's transcript keeps no outcome. The host closes a
/// finished child's reply with its id and usage, so a reply cannot pass for an ack. `None` if the
/// text has none of the host's words.
pub(super) fn answer(text: &str) -> Option<Answer> {
    let id = |line: &str| {
        Optional::parse(line.strip_prefix("agentId: ").and_then(|rest| rest.split(' ').next()))
    };
    let closed = text.trim_end().strip_suffix("</usage>");
    if let Some((reply, usage)) = closed.and_then(|text| text.rsplit_once("\n<usage>")) {
        let usage = parse_usage(usage);
        // A child that has a worktree gets lines about it after its id.
        let last = reply.lines().rfind(|line| !line.starts_with("worktree"));
        let answer =
            classify_reply(|| reply.lines().next().unwrap_or_default().into(), usage.tokens);
        let detail = describe_last_request(usage.tokens, ModelUsage::request(None));
        return Some(answer.child(id(last.unwrap_or_default())).usage(usage).usage_detail(detail));
    }
    if opens(text, &ACKS) {
        let child: Optional<SessionId> = id(text.lines().nth(1).unwrap_or_default());
        let job = Optional::parse(child.get().map(SessionId::as_str));
        Some(Answer::new(AnswerKind::Background).child(child).job(job))
    } else if text.starts_with("Cloud agent launched.") {
        Some(unknown_answer("remote_launched"))
    } else if text.starts_with("Spawned successfully.") {
        let find_value = |key| text.lines().find_map(|line| line.strip_prefix(key)).map(Cow::from);
        Some(acknowledge_teammate(find_value("agent_id: "), find_value("name: ")))
    } else {
        None
    }
}

/// Tells failures apart by the row's `toolDenialKind`, or else by how the host's message opens.
pub(super) fn failure(message: &str, denial_kind: Option<&str>) -> Answer {
    let message = message.trim_start().trim_start_matches("<tool_use_error>");
    let message = message.trim_prefix("Error: ");
    let message = message.trim_end().trim_suffix("</tool_use_error>");
    let is_refused = opens(message, &REFUSED);
    match denial_kind {
        _ if opens(message, &UNKNOWN) => Answer::new(AnswerKind::Unknown),
        _ if is_refused && message.contains(STOPPED_AFTER_ALL) => Answer::cancelled(),
        Some("interrupted" | "cancelled") => Answer::cancelled(),
        Some(_) => Answer::denied().reason(extract_reason(message)),
        None if is_refused => Answer::denied().reason(extract_reason(message)),
        None if opens(message, &STOPPED) => Answer::cancelled(),
        None => Answer::error().reason(extract_reason(message)),
    }
}
