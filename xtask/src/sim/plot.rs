//! Making up calls: what really happens to each, and what its host will say of it.

use anyhow::Result;
use flowledger::{
    Answer, CallId, DispatchId, EndStatus, JobId, NoticeId, SessionId, Signal, Status,
    signal::{AnswerKind, CatalogMode, Hint},
    testkit::ScriptedLog,
};

use super::{
    calls::{Call, Caller, Log, Move, Way},
    note,
    world::Sim,
};

/// The role of children that the host stops when it is asked to. They are killed in any case.
pub(super) const STOPPABLE: &str = "stoppable";
/// Past this, calls are finished before new ones are made.
const OPEN_CALLS_MAX: usize = 12;
const CALLERS_MAX: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Foreground,
    Background,
    Continuable,
}

impl Sim {
    pub(super) fn add_caller(&mut self, id: SessionId) -> Result<()> {
        if self.callers.len() == CALLERS_MAX || self.callers.iter().any(|known| known.id == id) {
            return Ok(());
        }
        let log = match self.rng.u8(..3) {
            0 => Log::None,
            1 => Log::Attached(ScriptedLog::default()),
            _ => Log::Reported { next_seq: 0 },
        };
        let workflow = self.rng.usize(..self.profile.workflows.len());
        self.callers.push(Caller { id, log, workflow });
        self.attach(self.callers.len() - 1)
    }

    pub(super) fn plot_call(&mut self) -> Result<()> {
        if self.calls.iter().filter(|call| !call.is_delivered()).count() >= OPEN_CALLS_MAX {
            return Ok(());
        }
        let caller = self.rng.usize(..self.callers.len());
        if self.profile.sessions_move && self.one_in(4) {
            self.callers[caller].workflow ^= 1;
        }
        let id: CallId = self.ids.id("call");
        let kind = [Kind::Foreground, Kind::Background, Kind::Continuable][self.rng.usize(..3)];
        let outcomes = [Status::Ok, Status::Error, Status::Cancelled, Status::Lost];
        let mut call = Call {
            caller,
            dispatch: DispatchId::of(&self.callers[caller].id, &id, None),
            label: id.to_string(),
            id,
            child: self.ids.id("child"),
            job: None,
            outcome: outcomes[self.weighted(&[5, 3, 2, 1])],
            way: if self.one_in(3) { Way::Observed } else { Way::Awaited },
            moves: Vec::new(),
            sent: 0,
            acknowledged: 0,
            ever_sent: 0,
            is_waiting: false,
            ticket: None,
            must_link: false,
            ends_early: false,
            is_reusable: kind != Kind::Foreground,
            is_witnessed: false,
            is_collected: false,
        };
        call.job = (kind == Kind::Background).then(|| self.ids.id("job"));
        let old_notice = self.reuse_a_handle(&mut call, kind);
        self.plot_moves(&mut call, kind, old_notice.is_some() && kind == Kind::Continuable);
        if let Some(old_notice) = old_notice.filter(|_| !self.profile.sessions_move) {
            call.moves.insert(call.moves.len() - 1, Move::Say(old_notice));
        }
        if self.one_in(6) {
            self.add_caller(call.child.clone())?;
        }
        note(format!("{} plots {call:?}", self.callers[caller].id));
        self.calls.push(call);
        Ok(())
    }

    /// Resumes a child that has ended, or gives out a job id again. Returns the old run's notice,
    /// whose repeat must not end the new run.
    fn reuse_a_handle(&mut self, call: &mut Call, kind: Kind) -> Option<Signal> {
        let is_wanted = kind != Kind::Foreground && self.one_in(3);
        let fits = |old: &&mut Call| {
            old.is_reusable
                && old.is_witnessed
                && old.is_delivered()
                && old.caller == call.caller
                && old.job.is_some() == call.job.is_some()
        };
        let old = self.calls.iter_mut().rfind(fits).filter(|_| is_wanted)?;
        old.is_reusable = false;
        match &old.job {
            Some(job) => call.job = Some(job.clone()),
            None => call.child = old.child.clone(),
        }
        old.moves.iter().find_map(|made| match made {
            Move::Notice(notice) => Some(notice.clone()),
            _ => None,
        })
    }

    fn plot_moves(&mut self, call: &mut Call, kind: Kind, is_resumed: bool) {
        let vanishes = call.outcome == Status::Lost;
        let is_stoppable = call.outcome == Status::Cancelled && self.one_in(2);
        let has_catalog = !matches!(self.callers[call.caller].log, Log::None) && !is_resumed;
        let is_named = kind == Kind::Continuable || self.one_in(if has_catalog { 4 } else { 2 });
        // A restart closes a window, and this host's children log their entries even after one.
        let may_be_twin = if has_catalog { !self.profile.children_die } else { !is_resumed };
        let is_twin = may_be_twin && self.one_in(3);
        if is_twin {
            call.label = "twin".into();
        }

        let workflow = &self.profile.workflows[self.callers[call.caller].workflow];
        let hint = Hint { selected_workflow_id: Some(workflow.clone()), ..Hint::default() };
        let start = Signal::call_started(call.id.clone())
            .role(if is_stoppable { STOPPABLE } else { "worker" })
            .label(&call.label)
            .hint(hint.clone());
        let mut moves = match self.rng.u8(..3) {
            0 => vec![Move::Start(start)],
            1 if kind == Kind::Foreground => vec![Move::Dispatch(start)],
            _ => vec![Move::Admit(hint), Move::Start(start)],
        };
        let mode =
            if kind == Kind::Continuable { CatalogMode::Continuable } else { CatalogMode::OneShot };
        moves.extend(has_catalog.then_some(Move::Catalog(mode)));
        let is_announced = !has_catalog && !is_resumed && self.one_in(3);
        if is_announced {
            let announced = Signal::child_announced(call.child.clone()).call(call.id.clone());
            moves.push(Move::Say(announced.into()));
        }

        let answer = match (kind, call.outcome) {
            (Kind::Background, _) => Answer::new(AnswerKind::Background).job(call.job.clone()),
            (Kind::Continuable, _) => Answer::new(AnswerKind::Continuable),
            (_, Status::Ok) => Answer::ok(),
            (_, Status::Error) => Answer::error(),
            _ => Answer::cancelled(),
        };
        let answer = Move::Answer(answer.child(is_named.then(|| call.child.clone())));
        match (kind, vanishes) {
            (Kind::Foreground, true) => moves.push(Move::Abandon),
            (_, true) => moves.extend([answer, Move::Abandon]),
            (Kind::Foreground, _) => moves.push(answer),
            _ => {
                let notice = Move::Notice(notice(call.job.clone(), call, self.ids.id("notice")));
                call.ends_early = self.one_in(4);
                moves.extend(if call.ends_early { [notice, answer] } else { [answer, notice] });
            }
        }
        // An answer that overtakes its start goes to whichever workflow is selected just then.
        if let [Move::Start(_), Move::Answer(_), ..] = moves[..]
            && self.profile.workflows.len() == 1
            && self.one_in(3)
        {
            moves.swap(0, 1);
        }
        let tells_label = !has_catalog && !is_resumed && self.one_in(2);
        if tells_label {
            let starts = |made: &Move| matches!(made, Move::Start(_) | Move::Dispatch(_));
            let after_start = moves.iter().position(starts).map_or(moves.len(), |start| start + 1);
            let told = Signal::child_announced(call.child.clone()).label(&call.label);
            moves.insert(self.rng.usize(after_start..=moves.len()), Move::Say(told.into()));
        }
        let has_unique_label = (has_catalog || tells_label) && !is_twin;
        call.must_link = !vanishes && (is_named || is_announced || has_unique_label);
        call.is_reusable &= !vanishes;
        call.moves = moves;
    }
}

fn notice(job: Option<JobId>, call: &Call, id: NoticeId) -> Signal {
    let status = match call.outcome {
        Status::Ok => EndStatus::Completed,
        Status::Error => EndStatus::Failed,
        _ => EndStatus::Killed,
    };
    match job {
        Some(job) => Signal::job_done(job, status).notice(id).into(),
        None => Signal::child_done(call.child.clone(), status).notice(id).into(),
    }
}
