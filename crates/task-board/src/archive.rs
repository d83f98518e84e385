//! How the state is stored, and what leaves memory for the history.

use std::ops::Range;

use flowledger_ledger::{
    error::StoreError,
    history::{History, Table},
    ids::digest,
    store::{Projection, Stamp},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, de::DeserializeOwned, ser};

use crate::{
    Execution, Refusal, Reply, RequestId, Task, TaskId,
    machine::{Deed, Event, Order, Recalled, State},
};

const RECEIPTS: Table<Json<Receipt>> = Table::new(0);
const EXECUTIONS: Table<Json<Execution>> = Table::new(1);
const SOURCES: Table<()> = Table::new(2);

/// A value that bincode stores as JSON text. Cards omit absent fields and hold opaque JSON, and
/// bincode can do neither.
pub(crate) struct Json<T>(pub T);

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&serde_json::to_string(&self.0).map_err(ser::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        serde_json::from_str(&String::deserialize(from)?).map(Self).map_err(de::Error::custom)
    }
}

/// An accepted request.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    fingerprint: String,
    reply: Reply,
}

impl Receipt {
    pub(crate) fn find(history: &History, id: &RequestId) -> Result<Option<Self>, StoreError> {
        Ok(history.get(&RECEIPTS, digest([id.as_str()]))?.map(|Json(receipt)| receipt))
    }

    /// The answer to another request with this one's id.
    pub(crate) fn answer(&self, id: &RequestId, fingerprint: &str) -> Result<Reply, Refusal> {
        if self.fingerprint == fingerprint {
            Ok(self.reply.clone())
        } else {
            Err(Refusal::RequestReused(id.clone()))
        }
    }
}

impl Projection for State {
    type Event = Event;

    const LAYOUT: u32 = 3;

    fn apply(
        &mut self,
        stamp: Stamp,
        event: &Event,
        history: &mut History,
    ) -> Result<(), StoreError> {
        self.evolve(stamp.at, event);
        match event {
            Event::RequestAccepted { request_id, fingerprint, reply, .. } => {
                let receipt = Receipt { fingerprint: fingerprint.clone(), reply: reply.clone() };
                history.put(&RECEIPTS, digest([request_id.as_str()]), &Json(receipt))
            }
            Event::SourceImported { source_id } => history.put(&SOURCES, digest([source_id]), &()),
            Event::ExecutionOpened { task_id, .. } => self.retire_into(history, task_id),
            Event::TaskImported { task } => self.retire_into(history, &task.id),
            _ => Ok(()),
        }
    }
}

impl State {
    fn execution_key(&self, id: &TaskId, number: usize) -> u128 {
        u128::from(self.serial(id).unwrap_or_default()) << 64 | number as u128
    }

    fn retire_into(&mut self, history: &mut History, id: &TaskId) -> Result<(), StoreError> {
        let (first, retired) = self.retire(id).unwrap_or_default();
        (first..).zip(retired).try_for_each(|(number, execution)| {
            history.put(&EXECUTIONS, self.execution_key(id, number), &Json(execution))
        })
    }

    /// A card's executions by their numbers, which count from 0.
    pub(crate) fn executions(
        &self,
        history: &History,
        task: &Task,
        numbers: Range<usize>,
    ) -> Result<Vec<Execution>, StoreError> {
        let earlier = numbers.start..numbers.end.min(task.earlier_executions);
        let mut executions = Vec::new();
        if !earlier.is_empty() {
            let [first, last] =
                [earlier.start, earlier.end - 1].map(|it| self.execution_key(&task.id, it));
            for stored in history.scan(&EXECUTIONS, first..=last) {
                executions.push(stored?.0);
            }
        }
        let recent = (task.earlier_executions..).zip(&task.executions);
        executions.extend(
            recent.filter(|(number, _)| numbers.contains(number)).map(|(_, it)| it.clone()),
        );
        Ok(executions)
    }

    pub(crate) fn recall(&self, history: &History, order: &Order) -> Result<Recalled, StoreError> {
        let mut recalled =
            Recalled { receipt: Receipt::find(history, &order.request_id)?, ..Recalled::default() };
        if let Deed::Import(batch) = &order.deed {
            recalled.source_imported = history.get(&SOURCES, digest([&batch.source_id]))?.is_some();
            for stored in batch.tasks.iter().filter_map(|task| self.task(&task.id)) {
                let earlier = self.executions(history, stored, 0..stored.earlier_executions)?;
                recalled.earlier_executions.insert(stored.id.clone(), earlier);
            }
        }
        Ok(recalled)
    }
}
