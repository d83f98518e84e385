//! `flowledger usage`

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::Result;
use clap::{Args, ValueEnum};
use flowledger::{Cost, Dispatch, HostName, SessionId, SessionInfo, Totals};
use jiff::tz::TimeZone;
use serde::Serialize;

use super::reading::{Filters, Reading};
use crate::{
    Common, diagnostics,
    output::Output,
    render::{self, BOLD, Cell, DIM, PLAIN, Table, or_unknown},
};

#[derive(Args)]
pub(crate) struct Usage {
    /// What each row stands for
    #[arg(long, value_name = "KEY", value_enum, default_value_t = Grouping::Day)]
    by: Grouping,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Grouping {
    /// The session that made the calls
    Session,
    /// The kind of agent
    Role,
    /// The model; a dispatch counts under each one that it used
    Model,
    /// The day on which the dispatches started, in your time zone
    Day,
}

/// The dispatches with one key.
#[derive(Default)]
struct Group {
    key: Option<String>,
    totals: Totals,
    /// Only for `--by session`.
    caller: Option<Caller>,
}

#[derive(Serialize)]
struct Caller {
    #[serde(skip)]
    session: SessionId,
    host: HostName,
    #[serde(flatten)]
    info: SessionInfo,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonRow<'a> {
    key: Option<&'a str>,
    dispatches: usize,
    tokens: u64,
    cost_usd: Option<Cost>,
    tokens_incomplete: bool,
    cost_incomplete: bool,
    #[serde(flatten)]
    caller: Option<&'a Caller>,
}

impl Usage {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let reader = Reading::open(common)?;
        let dispatches = reader.dispatches(self.filters.into()).await?;
        let mut groups = group_dispatches(&dispatches, self.by);
        let callers = Vec::from_iter(groups.iter_mut().filter_map(|group| group.caller.as_mut()));
        let sessions = callers.iter().map(|caller| caller.session.clone()).collect();
        for (caller, info) in callers.into_iter().zip(reader.session_info(sessions).await?) {
            caller.info = info;
        }

        let mut out = Output::stdout();
        if common.json {
            groups.iter().try_for_each(|group| out.json(&group.to_json_row()))?;
        } else if groups.is_empty() {
            diagnostics::note("no dispatches");
        } else {
            let mut totals = Totals::default();
            dispatches.iter().for_each(|dispatch| totals.add(Totals::from_dispatch(dispatch)));
            print_table(&mut out, self.by, &groups, totals)?;
        }
        out.flush()
    }
}

/// Days are in order. Other groups have the most tokens first.
fn group_dispatches(dispatches: &[Dispatch], by: Grouping) -> Vec<Group> {
    let time_zone = TimeZone::system();
    let mut groups = BTreeMap::<Option<String>, Group>::new();
    for dispatch in dispatches {
        let key = match by {
            Grouping::Session => Some(dispatch.session.to_string()),
            Grouping::Role => Some(dispatch.role.to_string()),
            Grouping::Day => jiff::Timestamp::from_millisecond(dispatch.started_at.as_millis())
                .ok()
                .map(|at| time_zone.to_datetime(at).date().to_string()),
            Grouping::Model => {
                for model in list_models(dispatch) {
                    let group = groups.entry(model.map(Into::into)).or_default();
                    group.totals.add(Totals::from_model(dispatch, model));
                }
                continue;
            }
        };
        let group = groups.entry(key).or_default();
        group.totals.add(Totals::from_dispatch(dispatch));
        if by == Grouping::Session {
            group.caller.get_or_insert_with(|| Caller {
                session: dispatch.session.clone(),
                host: dispatch.host.clone(),
                info: SessionInfo::default(),
            });
        }
    }
    let mut groups = Vec::from_iter(groups.into_iter().map(|(key, group)| Group { key, ..group }));
    if by != Grouping::Day {
        groups.sort_by_key(|group| Reverse((group.totals.tokens.known, group.totals.dispatches)));
    }
    groups
}

/// `None` stands for usage with no model, and for a dispatch with no usage.
fn list_models(dispatch: &Dispatch) -> BTreeSet<Option<&str>> {
    let models = BTreeSet::from_iter(dispatch.model_usage.iter().map(|row| row.model.as_deref()));
    if models.is_empty() { BTreeSet::from([None]) } else { models }
}

impl Group {
    fn to_json_row(&self) -> JsonRow<'_> {
        let Totals { dispatches, tokens, cost_usd, .. } = self.totals;
        JsonRow {
            key: self.key.as_deref(),
            dispatches,
            tokens: tokens.known.unwrap_or(0),
            cost_usd: cost_usd.known,
            tokens_incomplete: tokens.incomplete,
            cost_incomplete: cost_usd.incomplete,
            caller: self.caller.as_ref(),
        }
    }
}

fn print_table(out: &mut Output, by: Grouping, groups: &[Group], totals: Totals) -> Result<()> {
    let mut table = Table::new((by == Grouping::Session).then_some(4));
    let headings = ["dispatches", "tokens", "cost"].map(|name| Cell::new(DIM, name).right());
    table.row([Cell::new(DIM, render::word(&by))].into_iter().chain(headings));
    for Group { key, totals, caller } in groups {
        let key = Cell::new(PLAIN, or_unknown(key.as_ref().filter(|key| !key.is_empty())));
        let description =
            caller.as_ref().map_or_default(|it| render::describe_session(Some(&it.host), &it.info));
        table.row(build_row(key, *totals, description));
    }
    table.row(build_row(Cell::new(BOLD, "total"), totals, String::new()));
    table.print(out)?;
    if render::has_partial_usage(&totals) {
        out.line(format_args!("\n{}", out.paint(DIM, render::PARTIAL_SUM_LEGEND)))?;
    }
    Ok(())
}

fn build_row(key: Cell, totals: Totals, description: String) -> [Cell; 5] {
    [
        key,
        Cell::new(PLAIN, totals.dispatches.to_string()).right(),
        render::build_sum_cell(totals.tokens, render::tokens),
        render::build_cost_cell(&totals),
        Cell::new(DIM, description),
    ]
}
