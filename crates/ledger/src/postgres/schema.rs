//! The tables' versions. A writer brings them up to date; a reader creates nothing.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::database::Database;
use crate::error::StoreError;

/// The first is version 1. One that has been released never changes.
const MIGRATIONS: [&str; 2] = [include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];
/// Keeps hosts that start together from migrating at once. It spells `flowledg`.
const LOCK_KEY: i64 = 0x666c_6f77_6c65_6467;

#[derive(Default)]
pub(super) struct Schema {
    is_current: AtomicBool,
}

impl Database {
    /// Whether the tables exist. Fails if a later release made them.
    pub(super) async fn has_schema(self: &Arc<Self>) -> Result<bool, StoreError> {
        Ok(self.version().await? > 0)
    }

    pub(super) async fn has_inbox_table(self: &Arc<Self>) -> Result<bool, StoreError> {
        Ok(self.version().await? >= 2)
    }

    pub(super) async fn migrate(self: &Arc<Self>) -> Result<(), StoreError> {
        let done = self.version().await?;
        for (version, migration) in (1..).zip(MIGRATIONS).skip(done) {
            // The schema is looked for first, so that a role that was given one need not be
            // allowed to create it.
            let script = format!(
                "SET LOCAL statement_timeout = 0;
                 SELECT pg_advisory_xact_lock({LOCK_KEY});
                 DO $migration$ BEGIN
                   IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'flowledger') THEN
                     CREATE SCHEMA flowledger;
                   END IF;
                   CREATE TABLE IF NOT EXISTS flowledger.migrations (
                     version integer PRIMARY KEY,
                     applied_at timestamptz NOT NULL DEFAULT now()
                   );
                   INSERT INTO flowledger.migrations VALUES ({version}) ON CONFLICT DO NOTHING;
                   IF FOUND THEN
                     {migration}
                   END IF;
                 END $migration$"
            );
            self.script(&script).await?;
        }
        Ok(())
    }

    async fn version(self: &Arc<Self>) -> Result<usize, StoreError> {
        if self.schema.is_current.load(Ordering::Relaxed) {
            return Ok(MIGRATIONS.len());
        }
        let exists =
            "SELECT FROM pg_tables WHERE schemaname = 'flowledger' AND tablename = 'migrations'";
        if self.query(exists, &[]).await?.is_empty() {
            return Ok(0);
        }
        let newest = "SELECT version FROM flowledger.migrations ORDER BY version DESC LIMIT 1";
        let Some(row) = self.query(newest, &[]).await?.pop() else { return Ok(0) };
        let version = self.get::<i32>(&row, 0)?.max(0) as usize;
        if version > MIGRATIONS.len() {
            let file = self.target.name.clone().into();
            return Err(StoreError::NewerFormat { file, version: version as u64 });
        }
        self.schema.is_current.store(version == MIGRATIONS.len(), Ordering::Relaxed);
        Ok(version)
    }
}
