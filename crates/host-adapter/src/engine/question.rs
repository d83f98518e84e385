//! A query on its way through workflows' pipelines, and the answers that it leaves behind.

use std::{collections::BTreeMap, sync::Arc};

use flowledger_ledger::{
    error::StoreError, pipeline::Command, read_model::ReadModel, store::Store,
};
use parking_lot::Mutex;

use super::Workflow;

pub(super) struct Question<Query, T> {
    query: Query,
    answers: Mutex<BTreeMap<usize, T>>,
}

impl<Query, T: Send + 'static> Question<Query, T>
where
    Query: Fn(&Store<ReadModel>) -> Result<T, StoreError> + Send + Sync + 'static,
{
    pub(super) fn new(query: Query) -> Arc<Self> {
        Arc::new(Self { query, answers: Mutex::default() })
    }

    pub(super) fn command_for(self: &Arc<Self>, workflow: &Workflow) -> Command {
        let (question, number) = (self.clone(), workflow.number);
        Command::Read(Box::new(move |store| {
            (question.query)(store)
                .map(|answer| drop(question.answers.lock().insert(number, answer)))
        }))
    }

    /// It counts only once the command has been acknowledged.
    pub(super) fn answer_of(&self, workflow: &Workflow) -> Option<T> {
        self.answers.lock().remove(&workflow.number)
    }
}
