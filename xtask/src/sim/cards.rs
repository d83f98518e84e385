//! The board's workload: people who send requests, and agents who claim and end their turns.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use flowledger::{
    Error, SessionId,
    acceptance::{DenialCode, Entry, JudgeError, scripted::grades},
    board::{
        Action, Actor, Board, BoardError, Change, Execution, ExecutionRef, Goal, Reply, Request,
        ScheduleInput, TaskId, TaskInput, TurnEnd,
    },
    testkit::Call,
};

use super::{note, world::Sim};

const CARDS: usize = 5;
pub(super) const PROMPT: &str = "Do the work of this card.";
const HOST_CALLS: [Call; 7] = [
    Call::CreateSession,
    Call::SetPermission,
    Call::Prompt,
    Call::ArmGoal,
    Call::SpawnTeammate,
    Call::Inspect,
    Call::Cancel,
];

/// What the board has been asked, and what it has been seen to hold.
#[derive(Default)]
pub(super) struct Cards {
    /// Each with its reply, once one has come.
    pub(super) requests: Vec<(Request, Option<Reply>)>,
    pub(super) executions: BTreeMap<ExecutionRef, Execution>,
    pub(super) revision: u64,
    pub(super) judge_answers: Arc<AtomicUsize>,
    /// The sessions that have really completed a turn.
    pub(super) completed: BTreeSet<SessionId>,
    /// The sessions that were told that their work had failed.
    pub(super) rejected: BTreeSet<SessionId>,
}

impl Sim {
    fn ask_board<T: Send + 'static, F: Future<Output = Result<T, BoardError>> + Send + 'static>(
        &mut self,
        ask: impl FnOnce(Board) -> F + Send + 'static,
        then: impl FnOnce(&mut Self, Result<T, BoardError>) -> Result<()> + Send + 'static,
    ) {
        let flow = self.harness.flow.clone();
        let asked = async move { Ok::<_, Error>(ask(flow.board().await?).await) };
        self.spawn(asked, |sim, answer| answer.map_or(Ok(()), |answer| then(sim, answer)));
    }

    pub(super) fn board_step(&mut self) -> Result<()> {
        let at_work = self.sessions_at_work();
        match (self.weighted(&[12, 3, 10, 4, 2, 1, 2, 3]), self.pick(&at_work)) {
            (1, _) if !self.cards.requests.is_empty() => {
                let again = self.rng.usize(..self.cards.requests.len());
                self.send_request(again);
            }
            (2, Some(session)) => {
                let grade = [Some('A'), Some('R'), None][self.rng.usize(..3)];
                self.judge_gives(grade);
                self.claim(session);
            }
            (3, Some(session)) => {
                let completes = !self.one_in(4);
                self.end_turn(session, completes);
            }
            (4, Some(session)) => {
                let edit = Entry::call("edit", "parser.rs");
                self.harness.transcripts.append(&session, self.harness.clock.now(), [edit]);
            }
            (5, Some(session)) => self.add_caller(session)?,
            (6, _) => self.upset_host(),
            (7, _) => self.steady_host(),
            _ => {
                let action = self.some_action()?;
                self.request(action);
            }
        }
        Ok(())
    }

    /// `A` passes, `R` fails, and no grade is an outage.
    pub(super) fn judge_gives(&self, grade: Option<char>) {
        let answers = self.cards.judge_answers.clone();
        self.harness.judge.answers(move |prompt| {
            answers.fetch_add(1, Relaxed);
            let outage = || JudgeError::Request("an outage".into());
            grade.map(|grade| grades(prompt, grade, 'T')).ok_or_else(outage)
        });
    }

    fn some_card(&mut self) -> Result<TaskId> {
        Ok(format!("card-{}", self.rng.usize(..CARDS)).parse()?)
    }

    fn some_action(&mut self) -> Result<Action> {
        let task_id = self.some_card()?;
        Ok(match self.weighted(&[6, 10, 1, 3, 1]) {
            0 => {
                let mut input = TaskInput::new(task_id.as_str(), PROMPT);
                if self.one_in(2) {
                    input.parent_id = Change::Set(self.some_card()?);
                } else {
                    input.team_run = Change::Set(self.one_in(2));
                }
                input.skip_verification = Change::Set(self.one_in(5));
                Action::create(task_id, input)
            }
            1 => Action::Run { task_id },
            2 => Action::Settle { task_id },
            3 => Action::ResetAcceptance { task_id },
            _ => Action::set_schedule(task_id, schedule(true)),
        })
    }

    pub(super) fn request(&mut self, action: Action) {
        let request = Request::new(Actor::Person, self.ids.id("request"), action);
        self.cards.requests.push((request, None));
        self.send_request(self.cards.requests.len() - 1);
    }

    /// However often a request is sent, it has one reply.
    pub(super) fn send_request(&mut self, index: usize) {
        let (request, known) = self.cards.requests[index].clone();
        note(format!("request {index}: {}", serde_json::json!(request.action)));
        let act = |board: Board| async move { board.act(request).await };
        self.ask_board(act, move |sim, answer| {
            note(format!("request {index}: {:?}", answer.as_ref().map_err(BoardError::code)));
            match answer {
                Ok(reply) => {
                    let first = sim.cards.requests[index].1.get_or_insert(reply.clone());
                    ensure!(*first == reply, "a request took effect twice: {first:?}, {reply:?}");
                }
                Err(BoardError::Refused(refusal)) if known.is_some() => {
                    bail!("the board has forgotten that it accepted request {index}: {refusal}")
                }
                Err(_) => {}
            }
            Ok(())
        });
    }

    /// A session whose goal is active gets one turn after another.
    pub(super) fn sessions_at_work(&self) -> Vec<SessionId> {
        let mut at_work = self.harness.host.edit(|script| {
            let sessions = script.sessions.iter();
            let at_work = sessions.filter(|(_, it)| it.running || it.goal == Goal::Active);
            at_work.map(|(id, _)| id.clone()).collect::<Vec<_>>()
        });
        at_work.sort();
        at_work
    }

    pub(super) fn claim(&mut self, session: SessionId) {
        note(format!("{session} claims"));
        let claimant = session.clone();
        let claim = |board: Board| async move { Ok(board.claim(&claimant).await) };
        self.ask_board(claim, |sim, decision| {
            let code = decision?.code();
            note(format!("{session} is told {code:?}"));
            sim.cards.rejected.extend((code == Some(DenialCode::Rejected)).then_some(session));
            Ok(())
        });
    }

    /// The host says so once. If that fails, the board has to find out by itself.
    pub(super) fn end_turn(&mut self, session: SessionId, completes: bool) {
        let turn = match completes {
            true => TurnEnd::completed().with_goal(Goal::Complete),
            false => TurnEnd::because("rate-limit"),
        };
        note(format!("{session} ends its turn: {}", turn.reason));
        self.harness.host.finish_turn(&session, &turn);
        // A turn takes time, even while the clock stands still.
        self.harness.host.edit_session(&session, |session| {
            session.turns.last_mut().map(|(at, _)| *at = *at + Duration::from_millis(1))
        });
        self.cards.completed.extend(completes.then(|| session.clone()));
        let tell = |board: Board| async move { board.turn_ended(&session, turn).await };
        self.ask_board(tell, |_, _| Ok(()));
    }

    fn upset_host(&mut self) {
        let call = HOST_CALLS[self.rng.usize(..HOST_CALLS.len())];
        let (choice, host) = (self.rng.u8(..4), &self.harness.host);
        note(format!("the host is upset: {choice} {call:?}"));
        match choice {
            0 if self.profile.host_fails => {
                host.edit(|script| script.failures.insert(call, "the host is unwell".into()));
            }
            1 if self.profile.host_fails || call != Call::Prompt => host.set_stalled(call, true),
            _ => self.harness.judge.pause(true),
        }
    }

    pub(super) fn steady_host(&mut self) {
        note("the host is steady".into());
        HOST_CALLS.iter().for_each(|call| self.harness.host.set_stalled(*call, false));
        self.harness.host.edit(|script| script.failures.clear());
        self.harness.judge.pause(false);
    }

    pub(super) async fn stop_schedules(&mut self) -> Result<()> {
        self.steady_host();
        for card in (0..CARDS).filter(|_| self.profile.has_board).collect::<Vec<_>>() {
            self.request(Action::set_schedule(format!("card-{card}").parse()?, schedule(false)));
        }
        self.settle().await
    }
}

fn schedule(enabled: bool) -> ScheduleInput {
    let cron = Some("*/10 * * * *".into());
    ScheduleInput { enabled: Some(enabled), cron, ..ScheduleInput::default() }
}
