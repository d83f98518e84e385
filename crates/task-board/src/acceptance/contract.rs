//! The terms of one execution, frozen before its session is prompted.

use serde::{Deserialize, Serialize};

use super::{Check, Criterion, JudgeModel, ModelSource, Route, Score, Terms};

/// What the host asks of every run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    /// The judge's model, if there is a judge.
    pub judge: Option<JudgeModel>,
    /// The rubric and threshold of cards that have none, and checks that run before a card's own.
    pub terms: Terms,
}

/// What an execution has to meet. Later changes to the card or the host never reach it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Contract {
    /// Whether there is a judge or a check, and the card has not opted out.
    pub enabled: bool,
    /// Who chose the judge's model.
    pub model_source: ModelSource,
    /// The judge's model. With none, the checks alone decide.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
    /// The reasoning effort that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_effort: Option<String>,
    /// Set if the model does not declare that effort.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort_fallback: Option<EffortFallback>,
    /// Which rubric applies.
    pub preset: Preset,
    /// What the total and every criterion must reach.
    pub threshold: Score,
    /// The criteria of a [`Preset::Custom`] rubric.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rubric: Vec<Criterion>,
    /// The commands that must succeed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
}

/// A reasoning effort that yielded to the model's own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EffortFallback {
    /// What was asked for.
    pub requested: String,
    /// What is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved: Option<String>,
}

/// Names a rubric.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Preset {
    /// [`Criterion::coding`].
    Coding,
    /// The contract's own.
    Custom,
}

impl Contract {
    pub(super) fn freeze(policy: &Policy, card: &Terms, skipped: bool) -> Self {
        let judge = policy.judge.as_ref();
        let requested_effort = judge.and_then(|judge| judge.route.reasoning_effort.clone());
        let declared = |judge: &JudgeModel| {
            let effort = requested_effort.as_ref().filter(|effort| judge.efforts.contains(effort));
            effort.or(judge.default_effort.as_ref()).cloned()
        };
        let resolved = judge.and_then(declared);
        let rubric = if card.rubric.is_empty() { &policy.terms.rubric } else { &card.rubric };
        let checks = [&*policy.terms.checks, &*card.checks].concat();
        Self {
            enabled: !skipped && (judge.is_some() || !checks.is_empty()),
            model_source: judge.map_or_default(|judge| judge.source),
            route: judge
                .map(|judge| Route { reasoning_effort: resolved.clone(), ..judge.route.clone() }),
            effort_fallback: (requested_effort.clone())
                .filter(|requested| resolved.as_ref() != Some(requested))
                .map(|requested| EffortFallback { requested, resolved }),
            requested_effort,
            preset: if rubric.is_empty() { Preset::Coding } else { Preset::Custom },
            threshold: card.threshold.or(policy.terms.threshold).unwrap_or(Score::THRESHOLD),
            rubric: rubric.clone(),
            checks,
        }
    }

    /// The criteria that the judge scores.
    pub fn criteria(&self) -> Vec<Criterion> {
        if self.rubric.is_empty() { Criterion::coding() } else { self.rubric.clone() }
    }
}
