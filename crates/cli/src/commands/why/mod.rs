//! `flowledger why`

mod corrections;

use anyhow::Result;
use clap::Args;
use flowledger::{
    Committed, Dispatch, SessionInfo, Status, TokenUsage, Totals,
    event::{Evidence, LostCause, Proof},
};
use serde::Serialize;

use self::corrections::{describe_evidence, extract_figures, list_corrections};
use super::reading::{Reading, Target};
use crate::{
    Common,
    output::Output,
    render::{self, BOLD, Cell, DIM, PLAIN, Table},
};

#[derive(Args)]
pub(crate) struct Why {
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Explained {
    #[serde(flatten)]
    dispatch: Dispatch,
    /// The project and title of its caller.
    #[serde(flatten)]
    caller: SessionInfo,
    evidence: Vec<Committed>,
}

impl Why {
    pub(crate) async fn run(self, common: &Common) -> Result<()> {
        let reader = Reading::open(common)?;
        let dispatch = self.target.find(&reader).await?;
        let caller = reader.session_info(vec![dispatch.session.clone()]).await?.pop();
        let explained = Explained {
            evidence: reader.evidence(&dispatch).await?,
            caller: caller.unwrap_or_default(),
            dispatch,
        };
        let mut out = Output::stdout();
        if common.json {
            out.json(&explained)?;
        } else {
            facts(&explained).print(&mut out)?;
            out.line("")?;
            story(&explained).print(&mut out)?;
        }
        out.flush()
    }
}

fn facts(Explained { dispatch, caller, evidence }: &Explained) -> Table {
    fn text(value: &impl ToString) -> String {
        value.to_string()
    }
    let mut table = Table::new(None);
    table.row([Cell::new(DIM, "dispatch"), Cell::new(BOLD, dispatch.id.to_string())]);
    let status = Cell::new(render::status_style(dispatch.status), dispatch.status.to_string());
    table.row([Cell::new(DIM, "status"), status.then(PLAIN, format!(": {}", reason(dispatch)))]);
    if let Some(reason) = &dispatch.failure_reason {
        table.row([Cell::new(DIM, "reason"), Cell::new(PLAIN, reason.as_str())]);
    }
    for correction in list_corrections(dispatch, evidence) {
        table.row([Cell::new(DIM, "corrected"), Cell::new(PLAIN, correction)]);
    }
    let child = dispatch.child_id.as_ref().zip(dispatch.linked_by);
    let facts = [
        ("child", child.map(|(child, by)| format!("{child}: {}", proof(by)))),
        ("resumes", dispatch.resumes.as_ref().map(text)),
        ("role", Some(text(&dispatch.role)).filter(|role| !role.is_empty())),
        ("label", dispatch.label.as_ref().map(text)),
        ("plan", dispatch.plan_id.as_ref().map(text)),
        ("task", dispatch.task_id.as_ref().map(text)),
        ("workflow", Some(text(&dispatch.workflow))),
        ("host", Some(text(&dispatch.host))),
        ("session", Some(text(&dispatch.session))),
        ("project", caller.project.as_ref().map(text)),
        ("title", caller.title.as_ref().map(text)),
        ("message", dispatch.message_id.as_ref().map(text)),
        ("call", Some(text(&dispatch.call_id))),
        ("mode", Some(render::word(&dispatch.mode))),
        ("job", dispatch.job_id.as_ref().map(text)),
        ("started", Some(render::time(dispatch.started_at))),
        ("ended", dispatch.ended_at.map(render::time)),
        ("time", dispatch.duration_ms.map(render::duration)),
        ("tokens", dispatch.tokens.as_ref().map(text)),
        ("usage", dispatch.usage.as_deref().map(describe_usage)),
        ("model", describe_models(dispatch)),
        ("cost", describe_cost(dispatch)),
    ];
    for (name, value) in facts.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        table.row([Cell::new(DIM, name), Cell::new(PLAIN, value)]);
    }
    table
}

fn describe_usage(usage: &TokenUsage) -> String {
    format!(
        "{} input, {} output, {} cache read, {} cache write{}",
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        if usage.complete { "" } else { " (incomplete)" },
    )
}

/// The main model first.
fn describe_models(dispatch: &Dispatch) -> Option<String> {
    let mut models = vec![dispatch.model.as_deref()?];
    for model in dispatch.model_usage.iter().filter_map(|row| row.model.as_deref()) {
        if !models.contains(&model) {
            models.push(model);
        }
    }
    Some(models.join(", "))
}

fn describe_cost(dispatch: &Dispatch) -> Option<String> {
    let cost = Totals::from_dispatch(dispatch).cost_usd;
    let Some(known) = cost.known else {
        return dispatch.usage.is_some().then(|| "unpriced".into());
    };
    let prefix = if cost.incomplete { "at least " } else { "" };
    Some(format!("{prefix}${:.6}", known.as_dollars()))
}

fn reason(dispatch: &Dispatch) -> String {
    let lost = dispatch.lost_cause.map(|cause| match cause {
        LostCause::HostRestarted => "its host restarted",
        LostCause::TicketDropped => "its ticket was dropped",
        LostCause::Abandoned => "its caller gave it up",
        LostCause::OutcomeUnknown => "the host does not know the outcome",
        LostCause::JobIdReused => "a newer dispatch took its job id",
        LostCause::SessionEnded => "its caller's session ended first",
        LostCause::Silence => "it gave no sign of life within the silence limit",
    });
    let ended = dispatch.ended_by.map(|by| match by {
        Evidence::Stop => "the host confirmed a stop request".to_owned(),
        by => format!("{} says so", describe_evidence(by)),
    });
    match (ended, lost, &dispatch.host_status) {
        (Some(ended), Some(lost), _) => format!("{ended}; until then it was lost, because {lost}"),
        (Some(ended), None, _) => ended,
        (None, Some(lost), _) if dispatch.status == Status::Lost => lost.into(),
        (None, _, Some(word)) => format!("the host said {word:?}, which is no known ending"),
        (None, _, None) => "no ending has been seen".into(),
    }
}

fn proof(proof: Proof) -> String {
    match proof {
        Proof::Answer => "the call's answer names it".into(),
        Proof::Announcement => "the host named it together with the call".into(),
        Proof::Catalog(seq) => format!("catalog entry {seq} and the call fit only each other"),
        Proof::Label => "only it and this call have the label".into(),
        Proof::Alias => "only it and this call's answer have the alias".into(),
    }
}

fn story(Explained { dispatch, evidence, .. }: &Explained) -> Table {
    let mut table = Table::new(None);
    let own_id = render::word(&dispatch.id);
    for Committed { seq, at, events, source, .. } in evidence {
        let mut place = [format!("#{seq}"), render::time(*at)];
        let mut row = |kind, fields| {
            let [seq, at] = std::mem::take(&mut place).map(|text| Cell::new(DIM, text));
            table.row([seq.right(), at, kind, fields]);
        };
        for event in events {
            let is_own = serde_json::to_value(event).is_ok_and(|json| json["dispatch"] == own_id);
            let known: &[_] = if is_own { &["dispatch", "session"] } else { &["session"] };
            let figures = extract_figures(event);
            let summed: &[_] = if figures.is_some() { &["tokens", "usageDetail"] } else { &[] };
            let (kind, mut fields) = render::kind_and_fields(event, &[known, summed].concat());
            if let Some(tokens) = figures.and_then(|(usage, _)| usage.tokens) {
                fields += &format!(" tokens={tokens}");
            }
            row(Cell::new(BOLD, kind), Cell::new(PLAIN, fields));
        }
        if let Some(source) = source {
            row(Cell::new(DIM, "from"), Cell::new(PLAIN, source.to_string()));
        }
    }
    table
}
