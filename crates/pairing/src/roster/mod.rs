//! The roster: who is running, who may start, who has fallen silent, and what has been collected.

mod join;
mod machine;

use flowledger_ledger::{
    event::Event,
    pipeline::{Command, Input, Interrupt, Machine, Outcome, Past},
    read_model::Status,
    time::Timestamp,
};

use self::machine::Recalled;
pub use self::{
    join::{Awaited, JOIN_PAGE_MAX, JoinReport},
    machine::{Roster, RosterRules},
};

impl Machine for Roster {
    type Rules = RosterRules;
    type Recalled = Recalled;

    fn recall(
        &self,
        rules: &RosterRules,
        input: &Input,
        past: &Past<'_>,
    ) -> Result<Recalled, Interrupt> {
        let mut recalled = Recalled::default();
        match &input.command {
            Command::Admit { session, dispatch, .. } => {
                let entry = past.of(dispatch.key())?.entry(*dispatch)?;
                recalled.denied =
                    entry.as_ref().is_some_and(|it| it.dispatch.status == Status::Denied);
                recalled.answered = entry.is_some_and(|entry| entry.answered);
                if let Some(limit) = rules.depth_limit {
                    recalled.depth = past.all()?.depth(session, limit)?;
                }
            }
            Command::Collect { reported, .. } => {
                for (id, status) in reported.iter().filter(|(_, status)| *status != Status::Running)
                {
                    let found = past.of(id.key())?.entry(*id)?.map(|entry| entry.dispatch);
                    if found.is_some_and(|found| found.status == *status && !found.collected) {
                        recalled.uncollected.push(*id);
                    }
                }
            }
            _ => {}
        }
        Ok(recalled)
    }

    fn touches(event: &Event) -> Option<u128> {
        match event {
            Event::Reopened(reopened) => Some(reopened.dispatch.key()),
            Event::Corrected(correction) => Some(correction.dispatch.key()),
            _ => event.closes().map(|(dispatch, _)| dispatch.key()),
        }
    }

    fn decide(
        &self,
        rules: &RosterRules,
        input: &Input,
        recalled: Recalled,
        outcome: &mut Outcome,
    ) {
        self.decide_command(rules, input, recalled, outcome);
    }

    fn follow_up(&self, rules: &RosterRules, at: Timestamp, event: &Event) -> Vec<Event> {
        self.consequence(rules, at, event).into_iter().collect()
    }

    fn evolve(&mut self, at: Timestamp, event: &Event) {
        self.apply(at, event);
    }

    fn deadline(&self, _: &RosterRules) -> Option<Timestamp> {
        self.next_due()
    }
}
