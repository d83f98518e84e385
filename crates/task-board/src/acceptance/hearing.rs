//! One judging: every criterion in both slot orders, all at once.

use std::time::Duration;

use flowledger_ledger::time::{Clock, Timestamp};
use futures_util::future::{try_join, try_join_all};
use parking_lot::Mutex;

use super::{
    Anomaly, AnomalyKind, Criterion, CriterionScore, Evidence, Judge, JudgeError, Question,
    Redactor, Route, Score, Tokens, Usage,
    answer::{AnswerReader, POINTS_MAX, Round},
    prompt::{self, Slot},
};
use crate::Backoff;

/// A question with an unusable answer or a timeout is asked this often in all.
const TRIES_MAX: u32 = 3;
/// The same for an unavailable judge. The pauses between the tries add up to about four minutes.
const UNAVAILABLE_TRIES_MAX: u32 = 11;
/// The pauses before further tries, unless the provider asks for longer.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
/// If the provider asks for a longer pause, the question fails at once.
const RETRY_AFTER_MAX: Duration = Duration::from_mins(10);
/// The work takes each slot once.
pub(super) const ROUNDS: usize = 2;
const FINDINGS_MAX: usize = 6;

/// How long a judge may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JudgeTimeouts {
    /// A request that takes longer is aborted, and may be retried.
    pub request: Duration,
    /// A judging that takes longer, with all its retries, is an anomaly.
    pub total: Duration,
}

impl JudgeTimeouts {
    /// Allows `request` for each request, and in total enough for all three tries.
    pub fn per_request(request: Duration) -> Self {
        Self {
            request,
            total: request.saturating_mul(TRIES_MAX).saturating_add(Duration::from_mins(5)),
        }
    }
}

impl Default for JudgeTimeouts {
    /// Twenty minutes for a request, which covers 32,000 tokens of reasoning.
    fn default() -> Self {
        Self::per_request(Duration::from_mins(20))
    }
}

/// All that one judging needs.
#[derive(Clone, Copy)]
pub struct Hearing<'a> {
    /// Who is asked.
    pub judge: &'a dyn Judge,
    /// The model that is asked for.
    pub route: &'a Route,
    /// What is scored.
    pub rubric: &'a [Criterion],
    /// What the total and every criterion must reach.
    pub threshold: Score,
    /// Times requests and pauses.
    pub clock: &'a Clock,
    /// Cleans what the judge says.
    pub redactor: &'a Redactor,
    /// How long the judge may take.
    pub timeouts: JudgeTimeouts,
}

/// A judge's verdict.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Judgement {
    /// Whether the work beat the baseline, and reached the threshold on every criterion.
    pub passed: bool,
    /// The mean of the criteria.
    pub score: Score,
    /// The same for a run that did nothing.
    pub baseline: Score,
    /// Each criterion's mean over its two rounds.
    pub criteria: Vec<CriterionScore>,
    /// Faults that quote the evidence, those of failed criteria first.
    pub findings: Vec<String>,
}

impl Hearing<'_> {
    /// Judges `evidence`. One question that finally fails ends it all, with no score.
    pub async fn hold(self, evidence: &Evidence) -> (Result<Judgement, Anomaly>, Usage) {
        let meter = Mutex::default();
        let verdict = self.verdict(evidence, &meter).await;
        (verdict, meter.into_inner().usage())
    }

    async fn verdict(
        self,
        evidence: &Evidence,
        meter: &Mutex<Meter>,
    ) -> Result<Judgement, Anomaly> {
        let aborted = |why: &str| Anomaly::new(AnomalyKind::Aborted, why, self.redactor);
        let token = getrandom::u64().map_err(|_| aborted("the system has no random numbers"))?;
        let sitting = Sitting {
            hearing: self,
            evidence,
            reader: AnswerReader::new(evidence, self.redactor),
            token: format!("{token:016x}"),
            deadline: self.clock.now() + self.timeouts.total,
            meter,
        };
        let rounds = try_join_all(self.rubric.iter().map(|criterion| {
            try_join(sitting.round(criterion, Slot::A), sitting.round(criterion, Slot::B))
        }));
        tokio::select! {
            biased;
            () = self.clock.sleep_until(sitting.deadline) => Err(aborted(&format!("judging timed out after {:?}", self.timeouts.total))),
            rounds = rounds => match rounds {
                Ok(rounds) => Ok(self.tally(rounds)),
                Err(error) => Err(Anomaly::new(error.kind(), &error.to_string(), self.redactor)),
            },
        }
    }

    fn tally(self, rounds: Vec<(Round, Round)>) -> Judgement {
        let (mut work_total, mut baseline_total) = (0, 0);
        let (mut criteria, mut found) = (Vec::new(), Vec::new());
        let best = ROUNDS * POINTS_MAX;
        for (criterion, (first, second)) in self.rubric.iter().zip(rounds) {
            let (work, baseline) = (first.work + second.work, first.baseline + second.baseline);
            work_total += work;
            baseline_total += baseline;
            let score = Score::ratio(work, best);
            let passed = score >= self.threshold;
            found.extend(
                first.findings.into_iter().chain(second.findings).map(|text| (passed, text)),
            );
            criteria.push(CriterionScore {
                id: criterion.id.clone(),
                name: criterion.name.clone(),
                score,
                baseline: Score::ratio(baseline, best),
                threshold: self.threshold,
                passed,
            });
        }
        found.sort_by_key(|(passed, _)| *passed);
        let mut findings = Vec::new();
        for (_, text) in found {
            if findings.len() < FINDINGS_MAX && !findings.contains(&text) {
                findings.push(text);
            }
        }
        Judgement {
            // The total is a mean, so it reaches the threshold if every criterion does.
            passed: work_total > baseline_total && criteria.iter().all(|scored| scored.passed),
            score: Score::ratio(work_total, best * criteria.len()),
            baseline: Score::ratio(baseline_total, best * criteria.len()),
            criteria,
            findings,
        }
    }
}

struct Sitting<'a> {
    hearing: Hearing<'a>,
    evidence: &'a Evidence,
    reader: AnswerReader<'a>,
    token: String,
    deadline: Timestamp,
    meter: &'a Mutex<Meter>,
}

impl Sitting<'_> {
    async fn round(&self, criterion: &Criterion, work_slot: Slot) -> Result<Round, JudgeError> {
        let Hearing { judge, route, clock, redactor, timeouts, .. } = self.hearing;
        let prompt = prompt::write(self.evidence, criterion, work_slot, &self.token, redactor);
        let question = Question::new(route.clone(), prompt);
        let (mut backoff, mut try_count, mut unusable_count) = (BACKOFF, 0, 0);
        loop {
            self.meter.lock().calls += 1;
            let timeout = clock.sleep_until(clock.now() + timeouts.request);
            let answer = tokio::select! {
                biased;
                answer = judge.ask(&question) => answer,
                () = timeout => Err(JudgeError::Timeout),
            };
            let round = answer.and_then(|answer| {
                self.meter.lock().reported.extend(answer.tokens);
                self.reader.read(&answer, criterion, work_slot)
            });
            let Err(error) = round else { return round };
            try_count += 1;
            unusable_count += u32::from(!matches!(error, JudgeError::Unavailable { .. }));
            let has_try = try_count < UNAVAILABLE_TRIES_MAX && unusable_count < TRIES_MAX;
            let pause = error.retry_after().filter(|pause| has_try && *pause <= RETRY_AFTER_MAX);
            let pause = pause.map(|requested| requested.max(backoff.next_delay()));
            match pause.map(|pause| clock.now() + pause) {
                Some(again_at) if again_at < self.deadline => clock.sleep_until(again_at).await,
                _ => return Err(error),
            }
        }
    }
}

#[derive(Default)]
struct Meter {
    calls: usize,
    reported: Vec<Tokens>,
}

impl Meter {
    fn usage(&self) -> Usage {
        let sum =
            |part: fn(&Tokens) -> u64| self.reported.iter().map(part).fold(0, u64::saturating_add);
        Usage {
            calls: self.calls,
            input_tokens: sum(|tokens| tokens.input),
            output_tokens: sum(|tokens| tokens.output),
            reasoning_tokens: sum(|tokens| tokens.reasoning),
            usage_incomplete: (self.reported.len() < self.calls).then_some(true),
        }
    }
}
