//! The PostgreSQL back end, against the plain way to use the same throwaway server.

use std::time::{Duration, Instant};

use anyhow::Result;
use deadpool_postgres::{Manager, Pool, tokio_postgres::NoTls};
use flowledger::{
    Flow, Storage,
    postgres::{Postgres, ThrowawayServer},
};
use serde_json::json;
use tokio::runtime::Runtime;

use super::{
    Comparison, Unit, compare, scratch,
    workload::{Call, Ledger, Load},
};

const RUN: Load =
    Load { tasks: 1, admits: false, time_max: Duration::from_secs(2), calls_max: u64::MAX };
/// The server shares a flush among its connections, so the baseline gets many.
const BASELINE_CONNECTIONS: usize = 32;

/// Each task starts and ends calls, and awaits each acknowledgement.
pub(super) fn durable<const TASKS: u64>() -> Result<Comparison> {
    let (runtime, server, dir) = (Runtime::new()?, ThrowawayServer::start()?, scratch()?);
    let load = Load { tasks: TASKS, ..RUN };
    let ours = || {
        server.sql("DROP SCHEMA IF EXISTS flowledger CASCADE")?;
        server.sql("CHECKPOINT")?;
        let dir = tempfile::tempdir_in(&dir)?;
        let storage = Storage::shared(Postgres::new(&server.url())?, dir.path());
        runtime.block_on(async { Ok(load.run(Flow::builder(storage).open().await?).await? * 2.0) })
    };
    let baseline = || {
        server.sql(
            "DROP TABLE IF EXISTS events;
             CREATE TABLE events (id bigserial PRIMARY KEY, session text, body text)",
        )?;
        server.sql("CHECKPOINT")?;
        runtime.block_on(async { Ok(load.run(Inserts::open(&server.url()).await?).await? * 2.0) })
    };
    compare(Unit::Rate("rows/s"), ours, baseline)
}

/// Opening 200,000 commits on a machine that has never seen them, with and without the snapshot.
pub(super) fn takeover() -> Result<Comparison> {
    let (runtime, server, dir) = (Runtime::new()?, ThrowawayServer::start()?, scratch()?);
    let open = || {
        let storage = Storage::shared(Postgres::new(&server.url())?, dir.path());
        anyhow::Ok(runtime.block_on(Flow::builder(storage).open())?)
    };
    let load = Load { tasks: 1024, time_max: Duration::MAX, calls_max: 100_000, ..RUN };
    runtime.block_on(load.run(open()?))?;
    let timed = || {
        let began = Instant::now();
        let (flow, elapsed) = (open()?, began.elapsed());
        runtime.block_on(flow.shutdown())?;
        Ok(elapsed.as_secs_f64() * 1e3)
    };
    let replayed = || {
        server.sql("TRUNCATE flowledger.snapshots, flowledger.snapshot_parts")?;
        timed()
    };
    compare(Unit::Cost("ms"), timed, replayed)
}

/// One prepared `INSERT` for each event, over a pool. It pairs nothing and fences nobody.
#[derive(Clone)]
struct Inserts(Pool);

impl Inserts {
    const INSERT: &str = "INSERT INTO events (session, body) VALUES ($1, $2)";

    async fn open(url: &str) -> Result<Self> {
        let pool = Pool::builder(Manager::new(url.parse()?, NoTls));
        let pool = pool.max_size(BASELINE_CONNECTIONS).build()?;
        let mut connected = Vec::new();
        for _ in 0..BASELINE_CONNECTIONS {
            connected.push(pool.get().await?);
        }
        Ok(Self(pool))
    }

    async fn insert(&self, call: &Call, body: serde_json::Value) -> Result<()> {
        let client = self.0.get().await?;
        let insert = client.prepare_cached(Self::INSERT).await?;
        client.execute(&insert, &[&call.session.as_str(), &body.to_string()]).await?;
        Ok(())
    }
}

impl Ledger for Inserts {
    async fn admit(&self, _: &Call) -> Result<()> {
        anyhow::bail!("the plain table has no cap")
    }

    async fn start(&self, call: &Call) -> Result<()> {
        let (role, label) = (Call::ROLE, Call::LABEL);
        self.insert(call, json!({"kind": "started", "call": call.id, "role": role, "label": label}))
            .await
    }

    async fn end(&self, call: &Call) -> Result<()> {
        self.insert(call, json!({"kind": "settled", "call": call.id, "child": call.child})).await
    }

    async fn close(self) -> Result<u64> {
        let row = self.0.get().await?.query_one("SELECT count(*) FROM events", &[]).await?;
        Ok(row.get::<_, i64>(0) as u64)
    }
}
