//! The pool, and the bound on every statement.
//!
//! Each statement is a transaction of its own, so a client that stands still holds no lock. Each
//! can be repeated, so a lost reply is resolved by sending it again.

use std::{
    error::Error,
    io,
    pin::pin,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_postgres::{Row, types::ToSql};

use super::{news::News, schema::Schema, shelf::Recent, url::Target};
use crate::error::StoreError;

const TICK: Duration = Duration::from_millis(100);

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Database {
    pub(super) target: Target,
    pub(super) schema: Schema,
    pub(super) news: OnceLock<News>,
    pub(super) recent_files: Recent,
    pool: Pool,
    has_answered: AtomicBool,
    /// Set while the server is away. Statements then fail at once, and only a probe waits for it.
    outage: Mutex<Weak<StoreError>>,
}

/// The rows of a statement.
pub(super) struct Answer {
    pub(super) rows: Vec<Row>,
    /// An earlier try lost its reply, and may have committed.
    pub(super) is_repeat: bool,
}

#[derive(Clone, Copy)]
enum Sql<'a> {
    Statement(&'a str, Params<'a>),
    Script(&'a str),
}

/// Why one try failed.
enum Miss {
    Passing(String),
    Lasting(String),
}

/// What is left of a timeout. It is spent tick by tick, so that a process which stood still does not
/// take its own pause for the server's silence.
struct Patience {
    ticks_left: u128,
}

impl Patience {
    fn of(timeout: Duration) -> Self {
        Self { ticks_left: timeout.as_millis().div_ceil(TICK.as_millis()) }
    }

    async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        while self.ticks_left > 0 {
            match timeout(TICK, &mut work).await {
                Ok(done) => return Some(done),
                Err(_) => self.ticks_left -= 1,
            }
        }
        None
    }

    /// Lets a tick go by, and says whether any is left.
    async fn pause(&mut self) -> bool {
        sleep(TICK).await;
        self.ticks_left = self.ticks_left.saturating_sub(1);
        self.ticks_left > 0
    }
}

impl Database {
    pub(super) fn new(target: Target) -> Arc<Self> {
        // An acknowledgement means that the commit is flushed, whatever the server's default is.
        let settings = format!(
            "SET statement_timeout = {};
             SET default_transaction_isolation = 'read committed';
             SELECT set_config('synchronous_commit', 'on', false)
             WHERE current_setting('synchronous_commit') = 'off'",
            target.timeout.as_millis()
        );
        let set_up = Hook::async_fn(move |client, _| {
            let settings = settings.clone();
            Box::pin(
                async move { client.batch_execute(&settings).await.map_err(HookError::Backend) },
            )
        });
        let pool = Pool::builder(Manager::new(target.config.clone(), target.tls.clone()))
            .max_size(target.connections)
            .post_create(set_up)
            .build()
            .expect("only a timeout without a runtime refuses a pool");
        Arc::new(Self {
            target,
            schema: Schema::default(),
            news: OnceLock::new(),
            recent_files: Recent::default(),
            pool,
            has_answered: false.into(),
            outage: Mutex::default(),
        })
    }

    /// Runs a statement that does no harm if its outcome stays unknown.
    pub(super) async fn query(
        self: &Arc<Self>,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        self.run(Sql::Statement(sql, params), &mut false).await
    }

    /// Runs a statement whose outcome matters.
    pub(super) async fn commit(
        self: &Arc<Self>,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Answer, StoreError> {
        let mut is_repeat = false;
        match self.run(Sql::Statement(sql, params), &mut is_repeat).await {
            Ok(rows) => Ok(Answer { rows, is_repeat }),
            Err(error) if is_repeat => Err(StoreError::OutcomeUnknown(error.into())),
            Err(error) => Err(error),
        }
    }

    /// Runs several statements as one transaction.
    pub(super) async fn script(self: &Arc<Self>, sql: &str) -> Result<(), StoreError> {
        self.run(Sql::Script(sql), &mut false).await.map(drop)
    }

    /// Column `index` of `row`.
    pub(super) fn get<'a, T: tokio_postgres::types::FromSql<'a>>(
        &self,
        row: &'a Row,
        index: usize,
    ) -> Result<T, StoreError> {
        row.try_get(index).map_err(|error| self.refusal(describe(&error)))
    }

    pub(super) fn refusal(&self, cause: impl std::fmt::Display) -> StoreError {
        let error: Box<dyn Error + Send + Sync> = format!("{}: {cause}", self.target.name).into();
        StoreError::Backend(error.into())
    }

    async fn run(
        self: &Arc<Self>,
        sql: Sql<'_>,
        lost_reply: &mut bool,
    ) -> Result<Vec<Row>, StoreError> {
        if let Some(outage) = self.outage.lock().upgrade() {
            return Err(StoreError::clone(&outage));
        }
        let mut patience = Patience::of(self.target.timeout);
        let cause = loop {
            match self.try_once(sql, &mut patience, lost_reply).await {
                Ok(rows) => return Ok(rows),
                Err(Miss::Lasting(cause)) => return Err(self.refusal(cause)),
                // An address that has never answered is more likely wrong than restarting.
                Err(Miss::Passing(cause)) if !self.has_answered.load(Ordering::Relaxed) => {
                    break cause;
                }
                Err(Miss::Passing(cause)) if !patience.pause().await => break cause,
                Err(Miss::Passing(_)) => {}
            }
        };
        let error = StoreError::Unavailable { store: self.target.name.clone(), cause };
        if patience.ticks_left == 0 {
            self.begin_outage(error.clone());
        }
        Err(error)
    }

    async fn try_once(
        &self,
        sql: Sql<'_>,
        patience: &mut Patience,
        lost_reply: &mut bool,
    ) -> Result<Vec<Row>, Miss> {
        let silence = || Miss::Passing(format!("no answer in {:?}", self.target.timeout));
        let client = match patience.wait_for(self.pool.get()).await.ok_or_else(silence)? {
            Ok(client) => client,
            Err(
                PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)),
            ) => {
                return Err(miss(&error));
            }
            Err(error) => return Err(Miss::Lasting(error.to_string())),
        };
        self.has_answered.store(true, Ordering::Relaxed);
        let sent = async {
            match sql {
                Sql::Statement(sql, params) => {
                    client.query(&client.prepare_cached(sql).await?, params).await
                }
                Sql::Script(sql) => client.batch_execute(sql).await.map(|()| Vec::new()),
            }
        };
        let outcome = match patience.wait_for(sent).await {
            Some(outcome) => outcome.map_err(|error| miss(&error)),
            None => Err(silence()),
        };
        if matches!(outcome, Err(Miss::Passing(_))) {
            *lost_reply = true;
            drop(Object::take(client));
            // Whatever broke this connection has probably broken the idle ones too.
            self.pool.retain(|_, _| false);
        }
        outcome
    }

    /// Without this, every queued request would wait out a timeout of its own, one after another.
    fn begin_outage(self: &Arc<Self>, error: StoreError) {
        let mut outage = self.outage.lock();
        if outage.strong_count() > 0 {
            return;
        }
        let (error, database) = (Arc::new(error), Arc::downgrade(self));
        *outage = Arc::downgrade(&error);
        tokio::spawn(async move {
            let _lasts_as_long_as_the_probe = error;
            while let Some(database) = database.upgrade() {
                let mut patience = Patience::of(database.target.timeout);
                match database.try_once(Sql::Script("SELECT"), &mut patience, &mut false).await {
                    Err(Miss::Passing(_)) => sleep(TICK).await,
                    _ => return,
                }
            }
        });
    }
}

fn miss(error: &tokio_postgres::Error) -> Miss {
    // A lost connection, a shutdown or timeout, a deadlock, too many clients, a demoted primary.
    const PASSING: [&str; 5] = ["08", "57", "40", "53300", "25006"];
    let can_pass =
        match (error.code(), error.source().and_then(|it| it.downcast_ref::<io::Error>())) {
            (Some(state), _) => PASSING.iter().any(|class| state.code().starts_with(class)),
            // That is how rustls refuses a certificate.
            (None, Some(cause)) => cause.kind() != io::ErrorKind::InvalidData,
            (None, None) => error.is_closed(),
        };
    if can_pass { Miss::Passing(describe(error)) } else { Miss::Lasting(describe(error)) }
}

/// A server's detail is left out, since it can quote a record.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
