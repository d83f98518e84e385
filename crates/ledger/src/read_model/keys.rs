//! The keys under which the history holds things, but for a dispatch, whose key is its id.

use crate::{
    event::Name,
    ids::{CallId, DispatchId, NoticeId, RunId, SessionId, digest},
    text::LabelKey,
};

/// A session, wherever it belongs.
pub fn session(session: &SessionId) -> u128 {
    digest([session.as_str()])
}

/// The project and title of `session`.
pub fn session_info(session: &SessionId) -> u128 {
    session.key("", "info")
}

/// A child of `session`.
pub fn child(session: &SessionId, child: &SessionId) -> u128 {
    session.key(child.as_str(), "child")
}

/// A notice that `session` was given.
pub fn notice(session: &SessionId, notice: &NoticeId) -> u128 {
    session.key(notice.as_str(), "notice")
}

/// A run of the `workflow` tool.
pub fn run(session: &SessionId, run: &RunId) -> u128 {
    session.key(run.as_str(), "run")
}

/// A position in a session's log that held a step of a run.
pub fn run_step(session: &SessionId, incarnation: u64, seq: u64) -> u128 {
    session.key(&format!("{incarnation}:{seq}"), "run-step")
}

/// That no catalog entry with `label` proves a link in `session`.
pub fn contested(session: &SessionId, label: LabelKey) -> u128 {
    session.key(label.bits().format_into(&mut core::fmt::NumBuffer::new()), "contested")
}

/// That `session` has another bearer of `name` in another workflow.
pub fn shared(session: &SessionId, name: Name) -> u128 {
    let (kind, bits) = name.parts();
    session.key(&format!("{kind}:{bits}"), "shared")
}

/// That a child of `session` has told its own label or alias.
pub fn self_described(session: &SessionId) -> u128 {
    session.key("", "self-described")
}

/// A dispatch among those with its call id. These keep the order of their ids.
pub(super) fn call(call: &CallId, dispatch: DispatchId) -> u128 {
    const CALL_BITS: u32 = 40;
    digest([call.as_str()]) << (u128::BITS - CALL_BITS) | dispatch.key() >> CALL_BITS
}
