//! What a call and a child can have in common, when no answer ties them together.

use serde::{Deserialize, Serialize};

use crate::{
    ids::{JobId, SessionId, digest},
    text::LabelKey,
};

/// Stands for a label, an alias or a child's id, within one session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name(Kind);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Label(LabelKey),
    Alias(u64),
    Child(u64),
}

impl Name {
    /// A call's label, or a child's own.
    pub fn label(label: LabelKey) -> Self {
        Self(Kind::Label(label))
    }

    /// A call's job id, or a child's alias.
    pub fn alias(alias: &JobId) -> Self {
        Self(Kind::Alias(short_digest(alias.as_str())))
    }

    /// A child's session, which the calls that are linked to it have too.
    pub fn child(child: &SessionId) -> Self {
        Self(Kind::Child(short_digest(child.as_str())))
    }

    /// The names of a call or a child of which this much is known.
    pub fn all_of(
        label: Option<LabelKey>,
        alias: Option<&JobId>,
        child: Option<&SessionId>,
    ) -> impl Iterator<Item = Self> + use<> {
        [label.map(Self::label), alias.map(Self::alias), child.map(Self::child)]
            .into_iter()
            .flatten()
    }

    pub(crate) fn parts(self) -> (&'static str, u64) {
        match self.0 {
            Kind::Label(label) => ("label", label.bits()),
            Kind::Alias(bits) => ("alias", bits),
            Kind::Child(bits) => ("child", bits),
        }
    }
}

/// 53 bits survive JSON tools that read every number as a double.
fn short_digest(text: &str) -> u64 {
    digest([text]) as u64 >> 11
}
