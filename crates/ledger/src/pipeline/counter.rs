//! What is counted instead of being recorded, guessed or dropped in silence.

use serde::Serialize;

macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident: $variant:ident,)*) => {
        /// One of the [`Counters`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Counter {
            $($(#[$doc])* $variant,)*
        }

        /// What has happened since the ledger was opened.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $field: u64,)*
        }

        impl Counters {
            /// Adds `amount` to a count, or raises a peak to it.
            pub fn add(&mut self, counter: Counter, amount: u64) {
                let value = match counter {
                    $(Counter::$variant => &mut self.$field,)*
                };
                let is_peak = matches!(counter, Counter::CapLimit | Counter::CapPendingMax);
                *value = if is_peak { amount.max(*value) } else { amount + *value };
            }
        }
    };
}

counters! {
    /// Signals that were handled and made durable.
    signals: Signals,
    /// Signals that `observe` turned away because the queue was full.
    overloaded: Overloaded,
    /// Signals from a session that no workflow is selected for.
    unbound: Unbound,
    /// Signals and log events that fail their checks.
    malformed: Malformed,
    /// Signals with an optional id that had to be ignored.
    bad_ids: BadIds,
    /// Signals that said nothing new.
    repeats: Repeats,
    /// Answers and endings that fit no dispatch when they came.
    unpaired: Unpaired,
    /// Status words that we do not know.
    unknown_status: UnknownStatus,
    /// Times that a child could not be tied to one call, because of a twin.
    ambiguous: Ambiguous,
    /// Log positions that a catch-up walk could not read.
    unreadable: Unreadable,
    /// Dispatches that started.
    started: Started,
    /// Dispatches that ended.
    settled: Settled,
    /// Dispatches that were lost.
    lost: Lost,
    /// Answers seen, repeats aside.
    acks: Acks,
    /// Answers that left a child running.
    registered: Registered,
    /// Answers that named a child and ended its dispatch.
    settled_at_once: SettledAtOnce,
    /// Answers that named no child and no job.
    no_child_id: NoChildId,
    /// Signals that named the caller as its own child.
    unusable_child: UnusableChild,
    /// Children recorded under a generic label, because their ack fitted no one call.
    generic_label: GenericLabel,
    /// Answers that had been seen before.
    replayed: Replayed,
    /// The cap for each caller; 0 for none.
    cap_limit: CapLimit,
    /// Admissions that were refused, or waited in vain.
    cap_denied: CapDenied,
    /// The most admissions of one caller whose calls had not started.
    cap_pending_max: CapPendingMax,
    /// Slots that were given back.
    cap_released: CapReleased,
    /// Slots that expired because their call never started.
    cap_expired: CapExpired,
    /// Admissions that a policy refused.
    policy_refused: PolicyRefused,
    /// Admissions that were refused because a policy failed, panicked or was too slow.
    policy_failed: PolicyFailed,
    /// Dispatches that got no span, because too many were open.
    spans_skipped: SpansSkipped,
    /// Times that a workflow's actors were rebuilt after a panic or a failed write.
    recoveries: Recoveries,
    /// Signals that were given up, because handling them panicked twice.
    poisoned: Poisoned,
    /// Observed signals that could not be recorded: refused, or still unwritten at shutdown.
    unrecorded: Unrecorded,
}
