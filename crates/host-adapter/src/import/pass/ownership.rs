//! Whose call a record is about, when forks, continued sessions and nested children share logs.

use std::mem;

use flowledger_ledger::{
    ids::CallId,
    signal::{AnswerKind, Observation, Optional, Signal},
};
use foldhash::{HashMap, HashSet};

use super::Pass;
use crate::{
    dialect::{LogReader, claude_code::ownership_key},
    import::{ImportError, reading::Reading},
};

fn get_call(signal: &Signal) -> Option<&CallId> {
    match signal {
        Signal::CallStarted(start) => Some(&start.call_id),
        Signal::CallEnded(end) => Some(&end.call_id),
        Signal::ChildAnnounced(child) => child.call_id.get(),
        Signal::JobDone(done) => done.call_id.get(),
        _ => None,
    }
}

/// Whether `signal`, in a log that copied its call, is true of the original. A fork closes the
/// calls that it copied in flight with an error of its own.
fn applies_to_original(signal: &Signal) -> bool {
    match signal {
        Signal::CallEnded(end) => matches!(
            end.result.kind,
            AnswerKind::Foreground | AnswerKind::Background | AnswerKind::Continuable
        ),
        signal => matches!(signal, Signal::JobDone(_)),
    }
}

impl Pass<'_> {
    /// Submits each observation of `reading` in the session that made its call.
    pub(super) async fn submit_to_owners(
        &mut self,
        reading: &mut Reading,
    ) -> Result<(), ImportError> {
        let (mut own_calls, mut owners) = (HashSet::default(), HashMap::default());
        for claim in mem::take(&mut reading.found.claims) {
            let original = owners.get(&claim.call).filter(|_| claim.is_lookup);
            let owner =
                self.importer.progress.claim(claim.key, original.unwrap_or(&claim.session)).await?;
            if claim.is_lookup {
                continue;
            }
            if owner == claim.session {
                own_calls.insert(claim.call);
            } else {
                owners.insert(claim.call, owner);
            }
        }
        self.summary.copied_calls += owners.len() as u64;

        let is_transcript =
            matches!(reading.cursor.reader.as_deref(), Some(LogReader::ClaudeCode(_)));
        for observation in mem::take(&mut reading.found.observations) {
            let call = get_call(&observation.signal);
            let is_own = call.is_some_and(|call| own_calls.contains(call));
            match call.and_then(|call| owners.get(call)) {
                Some(owner) if is_transcript && applies_to_original(&observation.signal) => {
                    self.submit(Observation { session: owner.clone(), ..observation }).await?;
                }
                Some(_) => {}
                None if is_transcript
                    && !is_own
                    && matches!(observation.signal, Signal::JobDone(_)) =>
                {
                    self.strays.push(observation);
                }
                None => self.submit(observation).await?,
            }
        }
        if let Some(meta) = reading.meta.take() {
            let caller = self.importer.progress.claimant(meta.claim_key()).await?;
            let child_key = meta.child_key();
            let link = meta.announce(caller);
            self.importer.progress.claim(child_key, &link.session).await?;
            self.submit(reading.sourced(link)).await?;
        }
        Ok(())
    }

    /// Submits the notices about calls that their own log did not start. Every claim is in by now.
    pub(super) async fn submit_strays(&mut self) -> Result<(), ImportError> {
        for mut stray in mem::take(&mut self.strays) {
            let Signal::JobDone(done) = &mut stray.signal else { continue };
            let (progress, root) = (&mut self.importer.progress, stray.session.as_str());
            let mut owner = match done.call_id.get() {
                Some(call) => progress.claimant(ownership_key(root, call.as_str())).await?,
                None => None,
            };
            if owner.is_none() {
                owner = progress.claimant(ownership_key(root, done.job_id.as_str())).await?;
                if owner.as_ref().is_some_and(|owner| *owner != stray.session) {
                    done.call_id = Optional::Absent;
                }
            }
            stray.session = owner.unwrap_or(stray.session);
            self.submit(stray).await?;
        }
        Ok(())
    }
}
