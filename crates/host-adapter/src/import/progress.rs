//! What imports remember: how far each file has been read, whose each call is, and what each
//! session's log has said of it.

use flowledger_ledger::{
    error::StoreError,
    history::{History, Table},
    ids::{SessionId, digest},
    storage::Place,
    store::{self, Aggregate, Audit, Projection, Stamp},
    time::Timestamp,
};
use foldhash::HashMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{cursor::Cursor, reconcile::SourcedSummary};

/// A cursor is kept as JSON, so that one from another release costs only a second reading.
const CURSORS: Table<String> = Table::new(0);
const CLAIMS: Table<SessionId> = Table::new(1);
/// As JSON too.
const SUMMARIES: Table<String> = Table::new(2);
const EVENTS_PER_COMMIT_MAX: usize = 16_384;
/// Replaying fewer events than this is cheaper than writing a snapshot.
const SNAPSHOT_EVENTS_MIN: u64 = 1024;

#[derive(Default, Serialize, Deserialize)]
struct Tables {
    events: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Event {
    Read { file: Key, cursor: Box<RawValue> },
    Claimed { call: Key, session: SessionId },
    Summarized { session: Key, summary: Box<RawValue> },
}

/// Written in hexadecimal, since JSON tools round large numbers.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Key(u128);

impl From<Key> for String {
    fn from(key: Key) -> Self {
        format!("{:032x}", key.0)
    }
}

impl TryFrom<String> for Key {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&hex, 16).map(Self)
    }
}

impl Projection for Tables {
    type Event = Event;
    const LAYOUT: u32 = 2;

    fn apply(&mut self, _: Stamp, event: &Event, history: &mut History) -> Result<(), StoreError> {
        self.events += 1;
        match event {
            Event::Read { file, cursor } => history.put(&CURSORS, file.0, &cursor.get().to_owned()),
            Event::Claimed { call, session } => history.put(&CLAIMS, call.0, session),
            Event::Summarized { session, summary } => {
                history.put(&SUMMARIES, session.0, &summary.get().to_owned())
            }
        }
    }
}

/// Checks every stored byte of it.
pub(crate) async fn audit(place: &Place) -> Result<Audit, StoreError> {
    store::audit::<Tables>(place).await
}

/// A cursor or a summary as it is stored, which takes less memory too.
pub(super) struct Encoded(Box<RawValue>);

impl Encoded {
    pub(super) fn of(value: &impl Serialize) -> Result<Self, StoreError> {
        let json = serde_json::value::to_raw_value(value);
        json.map(Self).map_err(|error| StoreError::Unencodable(error.to_string()))
    }
}

async fn load_json<T: DeserializeOwned>(
    saved: &mut Aggregate<Tables>,
    table: &Table<String>,
    unsaved: &HashMap<u128, Encoded>,
    key: u128,
) -> Result<Option<T>, StoreError> {
    if let Some(value) = unsaved.get(&key) {
        return Ok(serde_json::from_str(value.0.get()).ok());
    }
    let json = saved.query(|_, history| history.get(table, key)).await?;
    Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
}

/// Changes take effect at once, and become durable on [`Self::save`].
pub(super) struct Progress {
    saved: Aggregate<Tables>,
    cursors: HashMap<u128, Encoded>,
    claims: HashMap<u128, SessionId>,
    summaries: HashMap<u128, Encoded>,
    events_at_snapshot: u64,
}

impl Progress {
    pub(super) async fn open(place: Place) -> Result<Self, StoreError> {
        let saved = Aggregate::<Tables>::open(place).await?;
        let events_at_snapshot = saved.state().events;
        Ok(Self {
            saved,
            cursors: HashMap::default(),
            claims: HashMap::default(),
            summaries: HashMap::default(),
            events_at_snapshot,
        })
    }

    pub(super) async fn cursor(&mut self, file: u128) -> Result<Option<Cursor>, StoreError> {
        load_json(&mut self.saved, &CURSORS, &self.cursors, file).await
    }

    pub(super) async fn get_summary(
        &mut self,
        session: &SessionId,
    ) -> Result<Option<SourcedSummary>, StoreError> {
        load_json(&mut self.saved, &SUMMARIES, &self.summaries, digest([session.as_str()])).await
    }

    pub(super) fn set_summary(&mut self, log: &SourcedSummary) -> Result<(), StoreError> {
        self.summaries.insert(digest([log.summary.session.as_str()]), Encoded::of(log)?);
        Ok(())
    }

    /// Only for a cursor whose signals are all durable.
    pub(super) fn advance(&mut self, file: u128, cursor: Encoded) {
        self.cursors.insert(file, cursor);
    }

    pub(super) async fn claimant(&mut self, call: u128) -> Result<Option<SessionId>, StoreError> {
        match self.claims.get(&call) {
            Some(session) => Ok(Some(session.clone())),
            None => self.saved.query(|_, history| history.get(&CLAIMS, call)).await,
        }
    }

    /// Returns the call's owner: `session`, unless another has claimed it first.
    pub(super) async fn claim(
        &mut self,
        call: u128,
        session: &SessionId,
    ) -> Result<SessionId, StoreError> {
        let claimant = self.claimant(call).await?;
        Ok(claimant.unwrap_or_else(|| self.claims.entry(call).or_insert(session.clone()).clone()))
    }

    pub(super) fn unsaved(&self) -> usize {
        self.cursors.len() + self.claims.len() + self.summaries.len()
    }

    pub(super) async fn save(&mut self, at: Timestamp) -> Result<(), StoreError> {
        // Cursors go last: a file that has one is not read again to make the rest.
        let claims = self.claims.iter();
        let claims = claims
            .map(|(call, session)| Event::Claimed { call: Key(*call), session: session.clone() });
        let summaries = self.summaries.iter().map(|(session, summary)| Event::Summarized {
            session: Key(*session),
            summary: summary.0.clone(),
        });
        let cursors = self.cursors.iter();
        let cursors = cursors
            .map(|(file, cursor)| Event::Read { file: Key(*file), cursor: cursor.0.clone() });
        for commit in
            Vec::from_iter(claims.chain(summaries).chain(cursors)).chunks(EVENTS_PER_COMMIT_MAX)
        {
            self.saved.commit(at, commit).await?;
        }
        (self.cursors, self.claims, self.summaries) = Default::default();
        let events = self.saved.state().events;
        if events.saturating_sub(self.events_at_snapshot) >= SNAPSHOT_EVENTS_MIN {
            self.events_at_snapshot = events;
            self.saved.snapshot().await?;
        }
        Ok(())
    }

    pub(super) async fn close(self) -> Result<(), StoreError> {
        self.saved.close().await
    }
}
