//! Consulting the read model from a stage that runs ahead of it.

use std::{
    cell::OnceCell,
    collections::{VecDeque, hash_map},
    ops::Deref,
};

use foldhash::HashMap;
use parking_lot::{RwLock, RwLockReadGuard};

use crate::{error::StoreError, read_model::ReadModel, store::Store};

/// Why a stage cannot go on with a step just now.
#[derive(Debug)]
pub enum Interrupt {
    /// The read model has yet to apply an earlier step that matters. The shell waits, and retries.
    Behind,
    /// The history cannot be read.
    Store(StoreError),
}

impl From<StoreError> for Interrupt {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// The read model, for questions whose answer no step in flight can change.
pub struct Past<'a> {
    pub(super) store: &'a dyn Deref<Target = Store<ReadModel>>,
    pub(super) in_flight: &'a InFlight,
    pub(super) caught_up: bool,
}

impl Past<'_> {
    /// For questions about one key, among those that the stage reports as touched.
    pub fn of(&self, key: u128) -> Result<&Store<ReadModel>, Interrupt> {
        if self.in_flight.latest.contains_key(&key) {
            Err(Interrupt::Behind)
        } else {
            Ok(self.store.deref())
        }
    }

    /// For any question. It drains the later stages, so it is for what is rare.
    pub fn all(&self) -> Result<&Store<ReadModel>, Interrupt> {
        if self.caught_up { Ok(self.store.deref()) } else { Err(Interrupt::Behind) }
    }
}

/// A turn at the store, which begins when the store is first looked at.
pub(super) struct Turn<'a> {
    store: &'a RwLock<Store<ReadModel>>,
    guard: OnceCell<RwLockReadGuard<'a, Store<ReadModel>>>,
}

impl<'a> Turn<'a> {
    pub(super) fn at(store: &'a RwLock<Store<ReadModel>>) -> Self {
        Self { store, guard: OnceCell::new() }
    }
}

impl Deref for Turn<'_> {
    type Target = Store<ReadModel>;

    fn deref(&self) -> &Store<ReadModel> {
        self.guard.get_or_init(|| self.store.read())
    }
}

/// The keys touched by steps that the read model has not applied yet.
#[derive(Default)]
pub(super) struct InFlight {
    latest: HashMap<u128, u64>,
    in_order: VecDeque<(u64, u128)>,
}

impl InFlight {
    pub(super) fn touch(&mut self, step: u64, key: u128) {
        self.latest.insert(key, step);
        self.in_order.push_back((step, key));
    }

    pub(super) fn forget_through(&mut self, applied: u64) {
        while let Some((_, key)) = self.in_order.pop_front_if(|(step, _)| *step <= applied) {
            if let hash_map::Entry::Occupied(latest) = self.latest.entry(key)
                && *latest.get() <= applied
            {
                latest.remove();
            }
        }
    }
}
