//! Costs from the price list that `genai-prices` bundles. They are computed on reading and never
//! stored, so a release with newer prices also prices older dispatches.

use std::time::{Duration, SystemTime};

use flowledger_ledger::{
    read_model::Dispatch,
    time::Timestamp,
    usage::{Cost, ModelUsage, sum_costs},
};
use foldhash::HashMap;
use genai_prices::{PriceRequest, Usage, UsageKey};
use smol_str::SmolStr;

/// Sets the cost of all usage for which the host stated none, at the prices in effect when its
/// dispatch started. The first lookup decodes the price list, which takes tens of milliseconds.
pub(crate) fn fill_costs(dispatches: &mut [Dispatch]) {
    let mut listed_models = HashMap::<SmolStr, Option<ListedModel>>::default();
    for dispatch in dispatches.iter_mut().filter(|dispatch| dispatch.cost_usd.is_none()) {
        for row in &mut dispatch.model_usage {
            if row.cost_usd.is_none()
                && row.unclassified_tokens == 0
                && let Some(name) = row.model.clone()
                && let Some(model) =
                    listed_models.entry(name).or_insert_with_key(|name| ListedModel::find(name))
            {
                row.cost_usd = model.calculate_cost(row, dispatch.started_at);
            }
        }
        dispatch.cost_usd = sum_costs(&dispatch.model_usage);
    }
}

/// A model that the price list has.
struct ListedModel {
    provider_id: String,
    name: String,
}

impl ListedModel {
    fn find(host_name: &str) -> Option<Self> {
        // Claude Code appends the context size, as in `[1m]`, and gateways prepend `provider/`.
        let name = host_name.split_once('[').map_or(host_name, |(name, _)| name);
        let unprefixed_name = name.rsplit_once('/').map(|(_, name)| name);
        [name].into_iter().chain(unprefixed_name).find_map(|name| {
            let price = genai_prices::calculate(&PriceRequest::new(name, &Usage::new())).ok()?;
            Some(Self { provider_id: price.provider_id, name: name.to_owned() })
        })
    }

    /// Rates depend on the size of a single request, so this prices the row's average request.
    fn calculate_cost(&self, row: &ModelUsage, at: Timestamp) -> Option<Cost> {
        let request_count = row.requests.max(1) as f64;
        let average_request = Usage::from(
            [
                (UsageKey::INPUT_TOKENS, row.context_tokens()),
                (UsageKey::CACHE_READ_TOKENS, row.cache_read_tokens),
                (UsageKey::CACHE_WRITE_TOKENS, row.cache_write_tokens),
                (UsageKey::CACHE_WRITE_1H_TOKENS, row.cache_write_1h_tokens),
                (UsageKey::OUTPUT_TOKENS, row.output_tokens),
            ]
            .map(|(key, token_count)| (key, token_count as f64 / request_count)),
        );
        let since_epoch = Duration::from_millis(at.as_millis().try_into().unwrap_or(0));
        let request = PriceRequest::new(&self.name, &average_request)
            .with_provider_id(&self.provider_id)
            .with_timestamp(SystemTime::UNIX_EPOCH.checked_add(since_epoch)?);
        Cost::from_dollars(genai_prices::calculate(&request).ok()?.total_price * request_count)
    }
}
