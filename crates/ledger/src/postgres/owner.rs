//! The task that claims, appends and renews for one handle, in the order of the calls.
//!
//! What arrives while one statement is under way shares the next, and with it one flush.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};

use super::{journal::Stream, news, read, unlogged::Unlogged};
use crate::{
    error::{NotOwner, StoreError},
    fleet::{Expiry, STANDBY_INTERVAL, Tenure},
    ids::{HostName, Seq},
    journal::{Claim, Epoch, Records},
};

/// A group is cut here, so that its statement stays well within the timeout.
const GROUP_BYTES: usize = 4 << 20;
/// A transaction that notifies takes a lock on the whole server, so commits leave that to a
/// statement of its own, this often at most.
const ANNOUNCEMENT_INTERVAL: Duration = Duration::from_millis(10);

const CREATE: &str = "
    INSERT INTO flowledger.streams (name) SELECT $1
    WHERE NOT EXISTS (SELECT FROM flowledger.streams WHERE name = $1)
    ON CONFLICT DO NOTHING";

/// A handle that believes itself the owner (`$5`) never takes the journal from anybody else, even
/// from one that has gone since: its state may lack what that one wrote.
const CLAIM: &str = "
    UPDATE flowledger.streams
    SET epoch = epoch + 1, owner = $2, host = $3,
        lease_until = clock_timestamp() + make_interval(secs => $4)
    WHERE name = $1
      AND (owner = $2 OR NOT $5 AND (owner IS NULL OR lease_until <= clock_timestamp()))
    RETURNING id, epoch, tail, owner, host";

const LOOK: &str = "SELECT id, epoch, tail, owner, host FROM flowledger.streams WHERE name = $1";

/// The fence, the renewal and the rows are one statement. A common journal has no epoch (`$2`).
const APPEND: &str = "
    WITH fence AS (
        UPDATE flowledger.streams
        SET tail = tail + cardinality($6::bytea[]),
            lease_until = clock_timestamp() + make_interval(secs => $4)
        WHERE id = $1 AND epoch = coalesce($2, epoch) AND tail = $3
        RETURNING id
    ), added AS (
        INSERT INTO flowledger.records (stream, seq, crc, body)
        SELECT id, $3 + position, crc, body
        FROM fence, unnest($5::integer[], $6) WITH ORDINALITY AS record (crc, body, position)
    )
    SELECT FROM fence";

const RENEW: &str = "
    UPDATE flowledger.streams SET lease_until = clock_timestamp() + make_interval(secs => $3)
    WHERE name = $1 AND owner = $2 RETURNING id";

const RESIGN: &str = "
    UPDATE flowledger.streams SET epoch = epoch + 1, owner = NULL, lease_until = NULL
    WHERE name = $1 AND owner = $2";

pub(super) type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

pub(super) enum Request {
    Claim(Reply<Claim>),
    Append(Append),
    /// With an epoch, only if that is still the current one.
    Resign(Option<Epoch>, Reply<()>),
}

pub(super) struct Append {
    pub(super) epoch: Epoch,
    pub(super) tail: Seq,
    pub(super) records: Records,
    pub(super) reply: Reply<()>,
}

/// A journal's row.
struct Head {
    id: i64,
    epoch: Epoch,
    tail: Seq,
    owner: Option<i64>,
    host: Option<HostName>,
}

pub(super) struct Owner {
    stream: Stream,
    /// `None` for a common journal, which has no lease and no fence.
    host: Option<HostName>,
    /// Tells this tenure from every other, of any process.
    token: i64,
    tenure: watch::Sender<Tenure>,
    /// As of our last claim or commit.
    head: Option<Head>,
    /// Why this epoch can write no more.
    failure: Option<StoreError>,
    renew_at: Option<Instant>,
    announce_at: Option<Instant>,
    announced_at: Instant,
}

fn new_token() -> i64 {
    RandomState::new().hash_one(std::process::id()) as i64
}

impl Owner {
    pub(super) fn new(
        stream: Stream,
        host: Option<HostName>,
        tenure: watch::Sender<Tenure>,
    ) -> Self {
        Self {
            stream,
            host,
            token: new_token(),
            tenure,
            head: None,
            failure: None,
            renew_at: None,
            announce_at: None,
            announced_at: Instant::now(),
        }
    }

    pub(super) async fn serve(mut self, mut queue: mpsc::UnboundedReceiver<Request>) {
        let mut requests = Vec::new();
        loop {
            let chore = self.renew_at.into_iter().chain(self.announce_at).min();
            tokio::select! {
                biased;
                count = queue.recv_many(&mut requests, usize::MAX) => if count == 0 { break },
                () = sleep_until(chore.unwrap_or_else(Instant::now)), if chore.is_some() => {}
            }
            self.work(requests.drain(..)).await;
            let now = Instant::now();
            if self.renew_at.is_some_and(|at| at <= now) {
                self.renew().await;
            }
            if self.announce_at.is_some_and(|at| at <= now) {
                self.announce().await;
            }
        }
        let _ = self.resign().await;
    }

    async fn work(&mut self, requests: impl Iterator<Item = Request>) {
        let (mut group, mut bytes) = (Vec::<Append>::new(), 0);
        for request in requests {
            let joins = matches!(&request, Request::Append(append) if group.last().is_some_and(|last| {
                (append.epoch, append.tail) == (last.epoch, last.tail.plus(last.records.len()))
            }));
            if !joins || bytes >= GROUP_BYTES {
                self.commit(std::mem::take(&mut group)).await;
                bytes = 0;
            }
            match request {
                Request::Append(append) => {
                    bytes += append.records.size_bytes();
                    group.push(append);
                }
                Request::Claim(reply) => drop(reply.send(self.claim().await)),
                Request::Resign(epoch, reply) => {
                    let resigned = async {
                        // What has been taken over needs no releasing.
                        if let (Some(epoch), Ok(())) = (epoch, self.check_not_lost()) {
                            self.check(epoch)?;
                        }
                        self.resign().await
                    };
                    let _ = reply.send(resigned.await);
                }
            }
        }
        self.commit(group).await;
    }

    async fn claim(&mut self) -> Result<Claim, StoreError> {
        self.check_not_lost()?;
        let Stream { database, name } = self.stream.clone();
        if self.head.is_none() {
            database.migrate().await?;
            database.query(CREATE, &[&name]).await?;
        }
        let head = match self.host.clone() {
            None => self.look().await?,
            Some(host) => {
                // The claim may succeed although its reply is lost, which ends the old epoch.
                self.failure = self.head.as_ref().map(|head| StoreError::Fenced(head.epoch));
                let (expiry, term, is_owner) = (self.expiry(), self.term(), self.head.is_some());
                let rows = database
                    .query(CLAIM, &[&name, &self.token, &host.as_str(), &term, &is_owner])
                    .await?;
                let Some(row) = rows.first() else {
                    let head = self.look().await?;
                    return Err(self.yield_to(head));
                };
                self.hold_until(expiry);
                self.read_head(row)?
            }
        };
        if let Some(known) = self.head.as_ref().filter(|known| known.tail > head.tail) {
            return Err(database.refusal(format!(
                "{name} ends at {}, but {} was acknowledged; the database has lost commits",
                head.tail, known.tail
            )));
        }
        let claim = Claim { epoch: head.epoch, tail: head.tail, torn: None };
        (self.head, self.failure) = (Some(head), None);
        Ok(claim)
    }

    async fn commit(&mut self, group: Vec<Append>) {
        let Some(&Append { epoch, tail, .. }) = group.first() else { return };
        let bodies: Vec<&[u8]> = group.iter().flat_map(|append| append.records.iter()).collect();
        let result = self.append(epoch, tail, &bodies).await;
        group.into_iter().for_each(|append| drop(append.reply.send(result.clone())));
    }

    async fn append(
        &mut self,
        epoch: Epoch,
        tail: Seq,
        bodies: &[&[u8]],
    ) -> Result<(), StoreError> {
        let &Head { id, tail: actual, .. } = self.check(epoch)?;
        if self.host.is_some() {
            self.failure.clone().map_or(Ok(()), Err)?;
            if tail != actual {
                return Err(StoreError::StaleTail { expected: tail, actual });
            }
        }
        if bodies.is_empty() {
            return Ok(());
        }
        let written = self.write(id, epoch, tail, bodies).await;
        self.failure = written.clone().err();
        if let (Ok(()), Some(head)) = (&written, &mut self.head) {
            head.tail = tail.plus(bodies.len());
            self.announce_at.get_or_insert(self.announced_at + ANNOUNCEMENT_INTERVAL);
        }
        written
    }

    async fn write(
        &mut self,
        id: i64,
        epoch: Epoch,
        tail: Seq,
        bodies: &[&[u8]],
    ) -> Result<(), StoreError> {
        let crcs: Vec<_> =
            (tail.0 + 1..).zip(bodies).map(|(seq, body)| read::crc(seq, body)).collect();
        let fence = self.host.is_some().then_some(epoch.0 as i64);
        let (database, expiry) = (self.stream.database.clone(), self.expiry());
        let answer = database
            .commit(
                APPEND,
                &[&id, &fence, &(tail.0 as i64), &self.term(), &crcs, &Unlogged(bodies)],
            )
            .await?;
        if !answer.rows.is_empty() {
            self.hold_until(expiry);
            return Ok(());
        }
        let refusal = match self.look().await {
            Ok(head) if fence.is_some() && head.owner != Some(self.token) => self.yield_to(head),
            Ok(head) if fence.is_some() && head.epoch != epoch => StoreError::Fenced(epoch),
            // Nobody else writes in our epoch, so these are the records whose reply was lost.
            Ok(head) if fence.is_some() && head.tail == tail.plus(bodies.len()) => return Ok(()),
            Ok(head) => return Err(StoreError::StaleTail { expected: tail, actual: head.tail }),
            Err(error) => error,
        };
        Err(if answer.is_repeat { StoreError::OutcomeUnknown(refusal.into()) } else { refusal })
    }

    async fn renew(&mut self) {
        let (Stream { database, name }, expiry) = (self.stream.clone(), self.expiry());
        self.renew_at = Some(Instant::now() + STANDBY_INTERVAL.min(database.target.lease / 10));
        match database.query(RENEW, &[&name, &self.token, &self.term()]).await {
            Ok(rows) if !rows.is_empty() => self.hold_until(expiry),
            Ok(_) => _ = self.look().await.map(|head| self.yield_to(head)),
            Err(error) => tracing::debug!("a lease was not renewed: {error}"),
        }
    }

    async fn announce(&mut self) {
        // Followers poll as well, so a notification that is lost only delays them.
        let _ = news::announce(&self.stream).await;
        (self.announce_at, self.announced_at) = (None, Instant::now());
    }

    async fn resign(&mut self) -> Result<(), StoreError> {
        if self.announce_at.is_some() {
            self.announce().await;
        }
        let was_owner = matches!(*self.tenure.borrow(), Tenure::Until(_));
        (self.head, self.renew_at) = (None, None);
        if !was_owner {
            return Ok(());
        }
        self.tenure.send_replace(Tenure::None);
        let token = std::mem::replace(&mut self.token, new_token());
        self.stream.database.query(RESIGN, &[&self.stream.name, &token]).await.map(drop)
    }

    fn check_not_lost(&self) -> Result<(), StoreError> {
        match &*self.tenure.borrow() {
            Tenure::Lost(loss) => Err(StoreError::NotOwner(loss.clone())),
            _ => Ok(()),
        }
    }

    fn check(&self, epoch: Epoch) -> Result<&Head, StoreError> {
        self.check_not_lost()?;
        self.head.as_ref().filter(|head| head.epoch == epoch).ok_or(StoreError::Fenced(epoch))
    }

    fn term(&self) -> f64 {
        self.stream.database.target.lease.as_secs_f64()
    }

    /// Taken before a statement is sent, and a tenth early, so it comes before the database's.
    fn expiry(&self) -> Expiry {
        Expiry::after(self.stream.database.target.lease * 9 / 10)
    }

    fn hold_until(&mut self, expiry: Expiry) {
        if self.host.is_some() {
            self.tenure.send_replace(Tenure::Until(expiry));
            // A slow statement may have used up much of the term.
            let lease = self.stream.database.target.lease;
            self.renew_at = Some(Instant::now() + expiry.left().saturating_sub(lease * 2 / 3));
        }
    }

    /// Accepts that the journal is another's: for good, if it was ours.
    fn yield_to(&mut self, head: Head) -> StoreError {
        let (journal, deposed) = (self.stream.name.clone().into(), self.head.is_some());
        let refusal = NotOwner { journal, owner: head.host, deposed };
        if deposed {
            self.tenure.send_replace(Tenure::Lost(refusal.clone()));
            self.renew_at = None;
        }
        StoreError::NotOwner(refusal)
    }

    async fn look(&self) -> Result<Head, StoreError> {
        let Stream { database, name } = &self.stream;
        let row = database.query(LOOK, &[name]).await?.pop();
        self.read_head(&row.ok_or_else(|| database.refusal(format!("{name} has been removed")))?)
    }

    fn read_head(&self, row: &tokio_postgres::Row) -> Result<Head, StoreError> {
        let database = &self.stream.database;
        Ok(Head {
            id: database.get(row, 0)?,
            epoch: Epoch(database.get::<i64>(row, 1)? as u64),
            tail: Seq(database.get::<i64>(row, 2)? as u64),
            owner: database.get(row, 3)?,
            host: database.get::<Option<&str>>(row, 4)?.and_then(|host| host.parse().ok()),
        })
    }
}
