//! What some trials have spent in all, in words.

use super::TrialResult;
use crate::facts::Usage;

impl TrialResult {
    /// By the agent and by its reviewers.
    pub fn spending(&self) -> impl Iterator<Item = Usage> + use<> {
        [self.usage].into_iter().chain(self.review_usage)
    }
}

/// None if no model was called.
pub fn bill<'a>(results: impl Iterator<Item = &'a TrialResult> + Clone) -> Option<String> {
    let each = || results.clone().flat_map(TrialResult::spending).filter(|usage| usage.requests > 0);
    let total: Usage = each().sum();
    let at_least = |is_known: fn(Usage) -> bool| if each().all(is_known) { "" } else { "at least " };
    let mut parts =
        vec![format!("{} model request{}", total.requests, if total.requests == 1 { "" } else { "s" })];
    if total.input.is_some() {
        parts.push(format!("{}{} tokens", at_least(|it| it.input.and(it.output).is_some()), total.tokens()));
    }
    parts.extend(total.cost.map(|cost| format!("cost {}{cost:.4}", at_least(|it| it.cost.is_some()))));
    let reviews: Usage = results.clone().filter_map(|result| result.review_usage).sum();
    let of_reviews = reviews.cost.map(|cost| format!(", of which reviews {cost:.4}")).unwrap_or_default();
    (total.requests > 0).then(|| format!("Spent: {}{of_reviews}", parts.join(", ")))
}
