//! What the commands that only read have in common.

use std::ops::Deref;

use anyhow::{Result, bail};
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use flowledger::{CallId, Dispatch, Filter, Reader, SessionId, Status, Timestamp, WorkflowId};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use super::time_range::{parse_since, parse_until};
use crate::{Common, diagnostics};

/// A reader that reports the damage it has passed over, however the command ends.
pub(super) struct Reading(Reader);

impl Reading {
    pub(super) fn open(common: &Common) -> Result<Self> {
        has_ledger(common)?;
        Ok(Self(Reader::new(common.storage()?)))
    }

    pub(super) fn report_warnings(&self) {
        self.take_warnings().iter().for_each(diagnostics::warning);
    }
}

impl Deref for Reading {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.0
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.report_warnings();
    }
}

/// A directory that is not there reads as empty, with a note in case it was mistyped.
pub(super) fn has_ledger(common: &Common) -> Result<bool> {
    let storage = common.storage()?;
    if storage.fleet().is_some() {
        return Ok(true);
    }
    let dir = storage.root().path();
    let exists = dir.try_exists().unwrap_or(true);
    if !exists {
        diagnostics::note(format!("there is no ledger in {} yet", dir.display()));
    }
    Ok(exists)
}

/// Reads one of `words` as the value that has that word in JSON.
pub(super) fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    let parse =
        |word: String| -> Result<T, value::Error> { T::deserialize(word.into_deserializer()) };
    PossibleValuesParser::new(words).try_map(parse)
}

const STATUSES: &[&str] = &["running", "ok", "error", "cancelled", "denied", "lost"];

#[derive(Args)]
pub(super) struct Filters {
    /// Only this workflow
    #[arg(long, value_name = "ID")]
    workflow: Option<WorkflowId>,
    /// Only what this session dispatched
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Only this call
    #[arg(long, value_name = "ID")]
    call: Option<CallId>,
    /// Only this status
    #[arg(long, value_parser = one_of::<Status>(STATUSES))]
    status: Option<Status>,
    /// Only this role
    #[arg(long)]
    role: Option<String>,
    /// Only those with this text in their label, role, session or id, in any letter case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only those that started at this time or later: a date, an instant, or an age such as 2d
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Only those that started at this time or earlier; a date includes that whole day
    #[arg(long, value_name = "TIME", value_parser = parse_until)]
    until: Option<Timestamp>,
    /// Only the newest N
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
}

impl From<Filters> for Filter {
    fn from(filters: Filters) -> Self {
        let mut filter = Self::all();
        filter.workflow = filters.workflow;
        filter.session = filters.session;
        filter.call_id = filters.call;
        filter.status = filters.status;
        filter.role = filters.role.as_deref().map(Into::into);
        filter.search = filters.search;
        filter.since = filters.since;
        filter.until = filters.until;
        filter.latest = filters.limit;
        filter
    }
}

/// As many digits as lists show. A match on so many is no accident, and spares a search of all calls.
const SHORT_ID_DIGITS: usize = 12;
const CANDIDATES_SHOWN_MAX: usize = 5;

/// The arguments that name one dispatch.
#[derive(Args)]
pub(super) struct Target {
    /// A dispatch's id, the start of one, or the host's call id
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// Look only at what this session dispatched
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
}

impl Target {
    /// Fails unless exactly one dispatch matches.
    pub(super) async fn find(&self, reader: &Reader) -> Result<Dispatch> {
        self.only_one(self.find_matches(reader).await?)
    }

    /// A call id such as `c1` is a prefix too, and wins over a short one.
    async fn find_matches(&self, reader: &Reader) -> Result<Vec<Dispatch>> {
        let mut scope = Filter::all();
        scope.session.clone_from(&self.session);
        let mut searches = vec![scope.clone().call(self.id.parse()?), scope.id_prefix(&self.id)];
        if self.id.len() >= SHORT_ID_DIGITS {
            searches.reverse();
        }
        for filter in searches {
            let found = reader.dispatches(filter).await?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    fn only_one(&self, mut found: Vec<Dispatch>) -> Result<Dispatch> {
        let id = &self.id;
        match found.len() {
            0 => bail!("no dispatch has the id, id prefix or call id {id:?}"),
            1 => Ok(found.remove(0)),
            count => {
                let shown = found.iter().take(CANDIDATES_SHOWN_MAX);
                let shown: Vec<_> =
                    shown.map(|one| format!("{} (session {})", one.id, one.session)).collect();
                let more = if count > shown.len() { ", …" } else { "" };
                bail!("{id:?} fits {count} dispatches; name one of {}{more}", shown.join(", "))
            }
        }
    }
}
