//! A card that stays text until it is looked at, so that opening a board parses none.

use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Task, archive::Json};

#[derive(Debug)]
pub(super) struct LazyTask {
    /// As the snapshot had it. Empty if the card is new or has changed since.
    stored: Box<str>,
    task: OnceLock<Box<Task>>,
}

impl LazyTask {
    pub(super) fn new(task: Box<Task>) -> Self {
        Self { stored: Box::default(), task: task.into() }
    }

    pub(super) fn get(&self) -> &Task {
        self.task.get_or_init(|| {
            serde_json::from_str(&self.stored)
                .expect("a snapshot is read only if its checksum holds and this release wrote it")
        })
    }

    pub(super) fn get_mut(&mut self) -> &mut Task {
        self.get();
        self.stored = Box::default();
        self.task.get_mut().expect("it has just been parsed")
    }
}

impl Serialize for LazyTask {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if self.stored.is_empty() {
            Json(self.get()).serialize(to)
        } else {
            self.stored.serialize(to)
        }
    }
}

impl<'de> Deserialize<'de> for LazyTask {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self { stored: Deserialize::deserialize(from)?, task: OnceLock::new() })
    }
}
