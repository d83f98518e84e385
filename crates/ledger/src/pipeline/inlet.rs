//! Letting steps in to the stages, one batch at a time.
//!
//! A batch then passes all the stages on one core, and the next follows on the same. Overlapping
//! small batches has the cores hand the machines' memory back and forth, which costs more than it
//! gains.

use std::collections::VecDeque;

use super::{Batch, Message, Step};
use crate::actor::Address;

const BATCH_STEPS_MAX: usize = 384;
/// With more batches than this waiting, the stages are the bottleneck, and work side by side.
const WAITING_BATCHES_MAX: usize = 8;

/// The steps that wait for the first stage.
#[derive(Default)]
pub(super) struct Inlet {
    first_stage: Option<Address<Message>>,
    waiting: VecDeque<Vec<Step>>,
    /// How many steps have been let in and not yet been applied.
    inside: usize,
}

impl Inlet {
    pub(super) fn connect(&mut self, first_stage: Address<Message>) {
        self.first_stage = Some(first_stage);
    }

    pub(super) fn add(&mut self, mut steps: impl ExactSizeIterator<Item = Step>) {
        if let Some(last) = self.waiting.back_mut() {
            last.extend(steps.by_ref().take(BATCH_STEPS_MAX - last.len()));
        }
        while steps.len() > 0 {
            self.waiting.push_back(steps.by_ref().take(BATCH_STEPS_MAX).collect());
        }
        self.let_in();
    }

    pub(super) fn note_applied(&mut self, steps: usize) {
        self.inside -= steps;
        self.let_in();
    }

    fn let_in(&mut self) {
        while (self.inside == 0 || self.waiting.len() > WAITING_BATCHES_MAX)
            && let Some(first_stage) = &self.first_stage
            && let Some(steps) = self.waiting.pop_front()
        {
            self.inside += steps.len();
            first_stage.tell(Message::Batch(Batch { steps, deadline: None }));
        }
    }
}
