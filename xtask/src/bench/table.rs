//! The dispatch ledger that a good engineer would write on SQLite instead.
//!
//! One thread drains its queue into one transaction, syncs once and answers. Callers encode their
//! own rows, statements are prepared once, and only starts pay for the unique call key.

use std::{
    path::Path,
    sync::{Arc, Mutex, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use flowledger::SessionId;
use rusqlite::{Connection, params};
use serde::Serialize;
use tokio::sync::oneshot;

use super::{
    sqlite,
    workload::{Call, Ledger},
};

const FILE: &str = "ledger.db";
const TABLES: &str = "
    CREATE TABLE ledger (seq INTEGER PRIMARY KEY, session TEXT, call TEXT, is_start INTEGER, row TEXT);
    CREATE TABLE pending (session TEXT, call TEXT, PRIMARY KEY (session, call)) WITHOUT ROWID;";
const INDEXES: &str = "
    CREATE INDEX by_session ON ledger (session);
    CREATE UNIQUE INDEX by_call ON ledger (session, call) WHERE is_start;";
const ADD_ROW: &str = "INSERT OR IGNORE INTO ledger VALUES (NULL, ?, ?, ?, ?)";
const ADD_PENDING: &str = "INSERT OR IGNORE INTO pending VALUES (?, ?)";
const DROP_PENDING: &str = "DELETE FROM pending WHERE session = ? AND call = ?";
const ADMIT: &str = "INSERT OR IGNORE INTO pending
    SELECT ?1, ?2 WHERE (SELECT count(*) FROM pending WHERE session = ?1) < 8";

pub(super) const SLOW_SYNC: Duration = Duration::from_millis(2);

/// The table, and the disk that both sides are on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Design {
    Indexed,
    /// It only appends, so it pairs nothing, spots no repeat and finds no session without a scan.
    Bare,
    /// Indexed, with [`SLOW_SYNC`] added to every sync. Like flowledger, it then waits an eighth as
    /// long for more requests, unless it has a lone writer.
    SlowDisk,
}

/// A row as a host would log it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row<'a> {
    v: u8,
    ts: u64,
    kind: &'a str,
    agent: &'a str,
    call_id: &'a str,
    #[serde(flatten)]
    rest: Rest<'a>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Rest<'a> {
    Start { role: &'a str, label: &'a str },
    End { outcome: &'a str, child_id: &'a str },
}

impl<'a> Row<'a> {
    pub(super) fn start(call: &'a Call) -> Self {
        Self::new(call, "dispatch", Rest::Start { role: Call::ROLE, label: Call::LABEL })
    }

    pub(super) fn end(call: &'a Call) -> Self {
        Self::new(call, "settle", Rest::End { outcome: "ok", child_id: call.child.as_str() })
    }

    fn new(call: &'a Call, kind: &'a str, rest: Rest<'a>) -> Self {
        let ts = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Self { v: 1, ts, kind, agent: call.session.as_str(), call_id: call.id.as_str(), rest }
    }
}

enum Action {
    Admit,
    Start { row: String },
    End { row: String },
}

struct Request {
    call: Call,
    action: Action,
    took_effect: oneshot::Sender<bool>,
}

/// A handle on the writer thread.
#[derive(Clone)]
pub(super) struct Table(Arc<(mpsc::Sender<Request>, JoinHandle<Result<u64>>)>);

impl Table {
    pub(super) fn create(dir: &Path, design: Design) -> Result<Self> {
        let db = sqlite::create(&dir.join(FILE))?;
        db.execute_batch(TABLES)?;
        if design != Design::Bare {
            db.execute_batch(INDEXES)?;
        }
        Ok(Self::serve(db, design))
    }

    pub(super) fn open(dir: &Path) -> Result<Self> {
        sqlite::open(&dir.join(FILE)).map(|db| Self::serve(db, Design::Indexed))
    }

    fn serve(db: Connection, design: Design) -> Self {
        let (requests, queue) = mpsc::channel();
        Self(Arc::new((requests, thread::spawn(move || serve(&db, design, &queue)))))
    }

    async fn ask(&self, call: &Call, action: Action) -> Result<()> {
        let (took_effect, answer) = oneshot::channel();
        let request = Request { call: call.clone(), action, took_effect };
        self.0.0.send(request).ok().context("SQLite's thread has stopped")?;
        ensure!(answer.await?, "a request changed nothing");
        Ok(())
    }
}

impl Ledger for Table {
    async fn admit(&self, call: &Call) -> Result<()> {
        self.ask(call, Action::Admit).await
    }

    async fn start(&self, call: &Call) -> Result<()> {
        self.ask(call, Action::Start { row: serde_json::to_string(&Row::start(call))? }).await
    }

    async fn end(&self, call: &Call) -> Result<()> {
        self.ask(call, Action::End { row: serde_json::to_string(&Row::end(call))? }).await
    }

    async fn close(self) -> Result<u64> {
        let (requests, writer) = Arc::into_inner(self.0).context("the table is still in use")?;
        drop(requests);
        writer.join().map_err(|_| anyhow!("SQLite's thread panicked"))?
    }
}

/// Reads a session's rows on a connection of its own, on the caller's thread.
pub(super) fn rows_of_session(
    dir: &Path,
) -> Result<impl Fn(&SessionId) -> Result<Vec<String>> + Clone + Send + use<>> {
    let db = Arc::new(Mutex::new(sqlite::open(&dir.join(FILE))?));
    Ok(move |session: &SessionId| {
        let db = db.lock().ok().context("a reader panicked")?;
        let mut select = db.prepare_cached("SELECT row FROM ledger WHERE session = ?")?;
        Ok(select.query_map([session.as_str()], |row| row.get(0))?.collect::<Result<_, _>>()?)
    })
}

fn serve(db: &Connection, design: Design, queue: &mpsc::Receiver<Request>) -> Result<u64> {
    let (mut begin, mut commit) = (db.prepare("BEGIN IMMEDIATE")?, db.prepare("COMMIT")?);
    let (mut add_row, mut admit) = (db.prepare(ADD_ROW)?, db.prepare(ADMIT)?);
    let (mut add_pending, mut drop_pending) = (db.prepare(ADD_PENDING)?, db.prepare(DROP_PENDING)?);
    let mut answers = Vec::new();
    while let Ok(first) = queue.recv() {
        begin.execute([])?;
        for Request { call, action, took_effect } in [first].into_iter().chain(queue.try_iter()) {
            let (session, id) = (call.session.as_str(), call.id.as_str());
            let changed = match action {
                Action::Admit => admit.execute([session, id])? == 1,
                Action::Start { row } | Action::End { row } if design == Design::Bare => {
                    add_row.execute(params![session, id, false, row])? == 1
                }
                Action::Start { row } => {
                    add_row.execute(params![session, id, true, row])? == 1
                        && add_pending.execute([session, id]).map(|_| true)?
                }
                Action::End { row } => {
                    drop_pending.execute([session, id])? == 1
                        && add_row.execute(params![session, id, false, row])? == 1
                }
            };
            answers.push((took_effect, changed));
        }
        commit.execute([])?;
        let (is_slow, is_shared) = (design == Design::SlowDisk, answers.len() > 1);
        if is_slow {
            thread::sleep(SLOW_SYNC);
        }
        for (took_effect, changed) in answers.drain(..) {
            took_effect.send(changed).ok();
        }
        if is_slow && is_shared {
            thread::sleep(SLOW_SYNC / 8);
        }
    }
    Ok(db
        .query_row("SELECT ifnull(max(seq), 0) FROM ledger", [], |row| row.get::<_, u32>(0))?
        .into())
}
