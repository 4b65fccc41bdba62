//! What runs have spent in all.

use super::TrialResult;
use super::wording::count;
use crate::facts::{Overhead, Usage};

#[derive(Default)]
pub struct Bill {
    pub total: Usage,
    reviews: Usage,
    probes: Usage,
    unfinished: Usage,
    /// Some calls' figures are not known, so the total is too low.
    lacks_tokens: bool,
    lacks_cost: bool,
}

impl Bill {
    pub fn of(results: &[TrialResult], overhead: Overhead) -> Self {
        Self::default().and(results, overhead)
    }

    /// With another run's.
    pub fn and(mut self, results: &[TrialResult], overhead: Overhead) -> Self {
        let reviews = results.iter().filter_map(|result| result.review_usage);
        let agents = results.iter().map(|result| result.usage);
        let all = agents.chain(reviews.clone()).chain([overhead.probes, overhead.unfinished]);
        for usage in all.filter(|usage| usage.requests > 0) {
            self.total = self.total + usage;
            self.lacks_tokens |= usage.unbilled > 0 || usage.input.and(usage.output).is_none();
            self.lacks_cost |= usage.unbilled > 0 || usage.cost.is_none();
        }
        self.reviews = self.reviews + reviews.sum();
        self.probes = self.probes + overhead.probes;
        self.unfinished = self.unfinished + overhead.unfinished;
        self
    }

    /// None if no model was called.
    pub fn sentence(&self) -> Option<String> {
        let Usage { requests, input, cost, .. } = self.total;
        let at_least = |is_short: bool| if is_short { "at least " } else { "" };
        let mut parts = vec![count(requests as usize, "model request")];
        parts.extend(input.map(|_| format!("{}{} tokens", at_least(self.lacks_tokens), self.total.tokens())));
        parts.extend(cost.map(|cost| format!("cost {}{cost:.4}", at_least(self.lacks_cost))));
        let shares =
            [("reviews", self.reviews), ("probes", self.probes), ("unfinished trials", self.unfinished)];
        let shares = shares.into_iter().filter(|(_, usage)| usage.requests > 0);
        let shares: Vec<_> =
            shares.filter_map(|(name, usage)| Some(format!("{name} {:.4}", usage.cost?))).collect();
        parts.extend((!shares.is_empty()).then(|| format!("of which {}", shares.join(", "))));
        (requests > 0).then(|| format!("Spent: {}", parts.join(", ")))
    }
}
