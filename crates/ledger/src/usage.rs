//! Token counts by class and model, and what they cost.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

use crate::text::clean_text;

/// Requests that need a further row are summed in one row with no model, which is unpriced.
const MODEL_ROWS_MAX: usize = 64;
const MODEL_NAME_CHARS_MAX: usize = 128;
/// Providers raise their rates for requests above these input sizes. Requests on different sides
/// of one stay in different rows, so the average request of a row has the rate of all of them.
const CONTEXT_TIER_TOKENS: [u64; 7] =
    [32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000];
const NANODOLLARS_PER_DOLLAR: f64 = 1e9;

/// An amount in US dollars. It is a number of dollars in JSON, and sums without rounding errors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    nanodollars: u64,
}

impl Cost {
    /// `None` unless `dollars` is positive: hosts write 0 for a model that they cannot price.
    pub fn from_dollars(dollars: f64) -> Option<Self> {
        let nanodollars = (dollars * NANODOLLARS_PER_DOLLAR).round() as u64;
        (nanodollars > 0).then_some(Self { nanodollars })
    }

    /// The amount in dollars.
    pub fn as_dollars(self) -> f64 {
        self.nanodollars as f64 / NANODOLLARS_PER_DOLLAR
    }

    /// The sum of both amounts.
    #[must_use]
    pub fn saturating_add(self, other: Self) -> Self {
        Self { nanodollars: self.nanodollars.saturating_add(other.nanodollars) }
    }
}

impl Serialize for Cost {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.as_dollars())
    }
}

impl<'de> Deserialize<'de> for Cost {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let dollars = f64::deserialize(deserializer)?;
        let not_positive = || serde::de::Error::custom(format!("cost {dollars} is not positive"));
        Self::from_dollars(dollars).ok_or_else(not_positive)
    }
}

/// The sum of some requests to one model.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelUsage {
    /// The host's name for the model.
    pub model: Option<SmolStr>,
    /// How many requests are summed.
    pub requests: u64,
    /// Input that was neither read from the cache nor written to it.
    pub input_tokens: u64,
    /// Output, reasoning included.
    pub output_tokens: u64,
    /// Input that was read from the cache.
    pub cache_read_tokens: u64,
    /// Input that was written to the cache.
    pub cache_write_tokens: u64,
    /// The part of `cache_write_tokens` that was cached for an hour, which has a higher rate.
    pub cache_write_1h_tokens: u64,
    /// Tokens for which the host gave only a total.
    pub unclassified_tokens: u64,
    /// The host's own cost. A query fills in a missing one from prices, if the model is known.
    pub cost_usd: Option<Cost>,
}

impl ModelUsage {
    /// One request to `model`, with no tokens yet.
    pub fn request(model: Option<&str>) -> Self {
        Self { model: model.map(Into::into), requests: 1, ..Self::default() }
    }

    /// All input, cached or not.
    pub fn context_tokens(&self) -> u64 {
        sum_counts([self.input_tokens, self.cache_read_tokens, self.cache_write_tokens])
    }

    /// The tokens of every class.
    pub fn total_tokens(&self) -> u64 {
        sum_counts([self.context_tokens(), self.output_tokens, self.unclassified_tokens])
    }

    /// Rows with equal keys are priced alike, and can be summed.
    fn rate_key(&self) -> (Option<&SmolStr>, usize, bool) {
        let average_context = self.context_tokens().div_ceil(self.requests.max(1));
        let tier = CONTEXT_TIER_TOKENS.partition_point(|threshold| *threshold < average_context);
        (self.model.as_ref(), tier, self.cost_usd.is_some())
    }

    fn add(&mut self, other: &Self) {
        for (sum, count) in [
            (&mut self.requests, other.requests),
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.output_tokens, other.output_tokens),
            (&mut self.cache_read_tokens, other.cache_read_tokens),
            (&mut self.cache_write_tokens, other.cache_write_tokens),
            (&mut self.cache_write_1h_tokens, other.cache_write_1h_tokens),
            (&mut self.unclassified_tokens, other.unclassified_tokens),
        ] {
            *sum = sum.saturating_add(count);
        }
        self.cost_usd = self.cost_usd.zip(other.cost_usd).map(|(a, b)| a.saturating_add(b));
    }
}

fn sum_counts(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

/// A child's requests, by model.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageDetail {
    #[serde(default, deserialize_with = "deserialize_rows")]
    models: Vec<ModelUsage>,
    /// Whether the child made requests that are not counted here.
    #[serde(default)]
    pub partial: bool,
}

fn deserialize_rows<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<ModelUsage>, D::Error> {
    Ok(UsageDetail::from_iter(Vec::<ModelUsage>::deserialize(from)?).models)
}

impl UsageDetail {
    /// Adds requests. Those that used no token are left out.
    pub fn add(&mut self, mut usage: ModelUsage) {
        if usage.total_tokens() == 0 {
            return;
        }
        let name = usage.model.as_deref().map(|name| clean_text(name, MODEL_NAME_CHARS_MAX));
        usage.model = name.filter(|name| !name.is_empty()).map(Into::into);
        let is_full = self.models.len() >= MODEL_ROWS_MAX;
        if let Some(row) = self.models.iter_mut().find(|row| row.rate_key() == usage.rate_key()) {
            row.add(&usage);
        } else if let Some(overflow_row) = self.models.last_mut().filter(|_| is_full) {
            overflow_row.model = None;
            overflow_row.add(&usage);
        } else {
            self.models.push(usage);
        }
    }

    /// The rows, in the order of their first requests.
    pub fn models(&self) -> &[ModelUsage] {
        &self.models
    }

    /// The tokens of every class and model.
    pub fn total_tokens(&self) -> u64 {
        sum_counts(self.models.iter().map(ModelUsage::total_tokens))
    }

    /// The model that used the most tokens.
    pub fn find_main_model(&self) -> Option<SmolStr> {
        let count_tokens = |model: &&SmolStr| {
            let rows = self.models.iter().filter(|row| row.model.as_ref() == Some(model));
            sum_counts(rows.map(ModelUsage::total_tokens))
        };
        self.models.iter().filter_map(|row| row.model.as_ref()).max_by_key(count_tokens).cloned()
    }

    /// The sums by token class.
    pub fn sum_classes(&self) -> TokenUsage {
        let mut sum = ModelUsage::default();
        self.models.iter().for_each(|row| sum.add(row));
        TokenUsage {
            input_tokens: sum.input_tokens.saturating_add(sum.unclassified_tokens),
            output_tokens: sum.output_tokens,
            cache_read_tokens: sum.cache_read_tokens,
            cache_write_tokens: sum.cache_write_tokens,
            complete: !self.partial && sum.unclassified_tokens == 0,
        }
    }
}

impl FromIterator<ModelUsage> for UsageDetail {
    fn from_iter<I: IntoIterator<Item = ModelUsage>>(rows: I) -> Self {
        let mut detail = Self::default();
        rows.into_iter().for_each(|row| detail.add(row));
        detail
    }
}

/// The cost of all `rows`. `None` if one of them is unpriced, or there is none.
pub fn sum_costs(rows: &[ModelUsage]) -> Option<Cost> {
    rows.iter().map(|row| row.cost_usd).reduce(|sum, cost| Some(sum?.saturating_add(cost?)))?
}

/// A dispatch's tokens by class. Its `tokens` is the sum of the four.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenUsage {
    /// Uncached input, plus any total that the host did not split into classes.
    pub input_tokens: u64,
    /// Output, reasoning included.
    pub output_tokens: u64,
    /// Input that was read from the cache.
    pub cache_read_tokens: u64,
    /// Input that was written to the cache.
    pub cache_write_tokens: u64,
    /// Whether every request of the child is counted, in its classes.
    pub complete: bool,
}
