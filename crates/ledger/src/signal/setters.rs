//! The setters that several signals have.

use super::{
    Answer, CallEnded, CallStarted, ChildAnnounced, ChildDone, JobDone, Optional, Progress,
    RunReported, Usage,
};
use crate::{
    ids::{CallId, MessageId, NoticeId},
    text::FailureReason,
    usage::UsageDetail,
};

macro_rules! setter {
    ($doc:literal, $name:ident($field:ident: $value:ty) for $($signal:ty),+) => {$(
        impl $signal {
            #[doc = $doc]
            pub fn $name(self, $name: impl Into<$value>) -> Self {
                Self { $field: $name.into(), ..self }
            }
        }
    )+};
}

setter!(
    "Sets the message that holds the call.",
    message(message_id: Optional<MessageId>) for CallStarted, CallEnded, ChildAnnounced, Progress, RunReported
);
setter!(
    "Names the call that started the child or job.",
    call(call_id: Optional<CallId>) for ChildAnnounced, JobDone
);
setter!("Identifies the notice.", notice(notice_id: Optional<NoticeId>) for JobDone, ChildDone);
setter!(
    "Sets what the child has used.",
    usage(usage: Usage) for Answer, ChildAnnounced, JobDone, ChildDone
);
setter!(
    "Sets the child's tokens by class and model.",
    usage_detail(usage_detail: Optional<Box<UsageDetail>>) for Answer, JobDone, ChildDone
);
setter!(
    "Sets the host's error text.",
    reason(reason: Optional<FailureReason>) for Answer, JobDone, ChildDone, RunReported
);
