//! What one session has open, as far as its hooks tell.

use std::{collections::BTreeSet, mem};

use flowledger_ledger::{
    ids::{DispatchId, MessageId, SessionId, digest},
    signal::{Answer, ChildDone, EndStatus},
    text::LabelKey,
};

use super::{
    Counters, call,
    message::{Message, Unmarked},
};
use crate::dialect::recent::Recent;

#[derive(Debug, Default)]
pub(super) struct Caller {
    pub(super) unanswered: Recent<DispatchId, Option<LabelKey>>,
    /// With the message that holds the child's latest call.
    pub(super) running: Recent<SessionId, Option<MessageId>>,
    /// Children whose envelope came before their ack.
    ended_early: Recent<SessionId, ()>,
    /// The messages of the last `context` firing.
    read: BTreeSet<(u128, usize)>,
}

impl Caller {
    /// Forgets what can no longer matter, and says whether anything is still open.
    pub(super) fn tidy(&mut self) -> bool {
        if self.unanswered.is_empty() {
            self.ended_early = Recent::default();
        }
        !self.unanswered.is_empty() || !self.running.is_empty()
    }

    /// How many unanswered calls an ack fits. If that is one, it is no longer unanswered.
    pub(super) fn take_call(&mut self, id: Option<DispatchId>, label: Option<LabelKey>) -> usize {
        if let Some(id) = id {
            return usize::from(self.unanswered.remove(&id).is_some());
        }
        let fits = |own: &Option<LabelKey>| label.is_none() || *own == label;
        let fitting = self.unanswered.iter().filter(|(_, own)| fits(own)).map(|(id, _)| *id);
        let fitting: Vec<DispatchId> = fitting.take(2).collect();
        if let [only] = fitting[..] {
            self.unanswered.remove(&only);
        }
        fitting.len()
    }

    /// Counts an ack, and says whether it names a new child that runs on.
    pub(super) fn register(
        &mut self,
        caller: &SessionId,
        answer: &Answer,
        message: Option<&MessageId>,
        counters: &mut Counters,
    ) -> bool {
        counters.acks += 1;
        let counter = match answer.child_id.get() {
            None => &mut counters.acks_without_child,
            Some(child) if child == caller => &mut counters.acks_with_unusable_child,
            Some(_) if !call::leaves_child_running(answer) => {
                &mut counters.children_settled_at_once
            }
            Some(child) if self.running.contains(child) => &mut counters.acks_with_unusable_child,
            Some(child) => {
                if self.ended_early.remove(child).is_some() {
                    counters.children_settled += 1;
                } else {
                    self.running.insert(child.clone(), message.cloned());
                }
                counters.children_registered += 1;
                return true;
            }
        };
        *counter += 1;
        false
    }

    /// The endings in the messages that have not been read before.
    pub(super) fn endings(
        &mut self,
        payload: Message<'_>,
        id: &str,
        counters: &mut Counters,
    ) -> Vec<ChildDone> {
        let mut endings = Vec::new();
        let mut read = |message: Message<'_>, stand_in: &str| {
            let message = message.flattened();
            // An envelope above the call that resumed its child reports an earlier run.
            if let Some(id) = message.id().optional::<MessageId>().into_option() {
                endings.retain(|ending: &ChildDone| {
                    self.running
                        .get_mut(&ending.child_id)
                        .is_none_or(|call| call.as_ref() != Some(&id))
                });
            }
            let found = message.envelopes(Unmarked::IfWhole, stand_in);
            counters.messages_read += 1;
            counters.envelopes_seen += found.injected.len() as u64;
            counters.envelopes_rejected += found.quoted;
            endings.extend(found.injected);
        };
        if !payload.messages.is_given() {
            read(payload, id);
            return endings;
        }
        let read_before = mem::take(&mut self.read);
        for message in payload.messages.items() {
            // Two runs of a child can end in the same words, in messages that have no id.
            let content = digest([message.raw().unwrap_or_default()]);
            let last_twin = self.read.range((content, 0)..=(content, usize::MAX)).next_back();
            let key = (content, last_twin.map_or(0, |(_, place)| place + 1));
            self.read.insert(key);
            if !read_before.contains(&key) {
                read(message.fields(), &format!("{key:x?}"));
            }
        }
        endings
    }

    pub(super) fn settle(&mut self, ending: &ChildDone, counters: &mut Counters) {
        if matches!(ending.status, EndStatus::Other(_)) {
            return;
        }
        if self.running.remove(&ending.child_id).is_some() {
            counters.children_settled += 1;
        } else {
            self.ended_early.insert(ending.child_id.clone(), ());
        }
    }
}
