//! Counts a trial's requests, tokens and cost, and holds them against its budget.

use super::conversation::Tokens;
use super::spending::Spent;
use crate::facts::{CutOff, Usage};
use crate::manifest::{Budget, Price};

/// Stops an agent that loops, where the task sets no `budget.requests`.
const DEFAULT_REQUESTS: u64 = 500;
const BYTES_PER_TOKEN: usize = 4;

pub(super) fn estimate_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

pub(super) fn estimate_bytes(tokens: u64) -> usize {
    (tokens as usize).saturating_mul(BYTES_PER_TOKEN)
}

pub(super) struct Meter {
    budget: Budget,
    price: Option<Price>,
    pub requests: u64,
    /// Those that the provider failed in an earlier try, which the budget leaves out.
    excused: u64,
    /// Input, cached and output.
    counts: [Count; 3],
    /// The sum of the costs that the provider reported.
    charged: Option<f64>,
    /// Of the other replies: input, cached, output, and the input that was written to the cache, for any
    /// time and for an hour.
    to_price: [u64; 5],
    /// One of those lacked a count.
    is_guessed: bool,
    /// The replies that were cut before their usage, and for the budget, a guess at their input and output.
    unbilled: u64,
    unbilled_tokens: [u64; 2],
}

#[derive(Clone, Copy, Default)]
struct Count {
    reported: Option<u64>,
    /// Stands in, for the budget only, for what replies left out. With it the total is unknown.
    estimated: Option<u64>,
}

impl Meter {
    pub fn new(budget: Budget, price: Option<Price>) -> Self {
        Self {
            budget,
            price,
            requests: 0,
            excused: 0,
            counts: Default::default(),
            charged: None,
            to_price: [0; 5],
            is_guessed: false,
            unbilled: 0,
            unbilled_tokens: [0; 2],
        }
    }

    pub fn carry(&mut self, spent: &Spent) {
        self.requests += u64::from(spent.is_request);
        self.excused += u64::from(spent.failed && spent.superseded);
        match spent.is_request {
            true => self.add(spent.tokens, spent.sizes),
            false => self.add_cut(spent.tokens, spent.sizes),
        }
    }

    /// A reply that never ended. `unbilled` are the bytes of it and its request, if it reported no output.
    pub fn add_cut(&mut self, tokens: Tokens, unbilled: Option<(usize, usize)>) {
        self.add(tokens, None);
        if let Some((request, reply)) = unbilled {
            self.unbilled += 1;
            self.unbilled_tokens[0] += if tokens.input.is_none() { estimate_tokens(request) } else { 0 };
            self.unbilled_tokens[1] += estimate_tokens(reply);
        }
    }

    /// `sizes` are the bytes of the request and the reply; `None` for a reply that never ended.
    pub fn add(&mut self, tokens: Tokens, sizes: Option<(usize, usize)>) {
        let guesses = sizes.map_or([None; 3], |(request, reply)| {
            [request, 0, reply].map(|size| Some(estimate_tokens(size)))
        });
        let reported = [tokens.input, tokens.cached, tokens.output];
        // A proxy that does not know a model's price may report nothing as its cost.
        if let Some(cost) = tokens.cost.filter(|cost| *cost > 0.0 || self.price.is_none()) {
            *self.charged.get_or_insert(0.0) += cost;
        } else {
            self.is_guessed |= sizes.is_some() && tokens.input.and(tokens.output).is_none();
            let counts = reported.into_iter().zip(guesses).map(|(reported, guess)| reported.or(guess));
            for (total, more) in
                self.to_price.iter_mut().zip(counts.chain([tokens.cache_write, tokens.cache_write_1h]))
            {
                *total = total.saturating_add(more.unwrap_or(0));
            }
        }
        for ((count, reported), guess) in self.counts.iter_mut().zip(reported).zip(guesses) {
            let total = if reported.is_some() { &mut count.reported } else { &mut count.estimated };
            if let Some(more) = reported.or(guess) {
                *total = Some(total.unwrap_or(0).saturating_add(more));
            }
        }
    }

    pub fn usage(&self) -> Usage {
        let known = |count: Count| count.reported.filter(|_| count.estimated.is_none());
        let [input, cached, output] = if self.requests == 0 { [Some(0); 3] } else { self.counts.map(known) };
        let is_known = !self.is_guessed && (self.charged.is_some() || input.and(output).is_some());
        let cost = self.cost().filter(|_| is_known && (self.price.is_some() || self.to_price == [0; 5]));
        Usage { requests: self.requests, input, cached, output, cost, unbilled: self.unbilled }
    }

    /// What a budget is held against: where the provider gave no count, an estimate stands in.
    pub fn at_a_guess(&self) -> Usage {
        let [input, cached, output] =
            self.counts.map(|count| count.reported.unwrap_or(0).saturating_add(count.estimated.unwrap_or(0)));
        let [more_input, more_output] = self.unbilled_tokens;
        let more_cost = self
            .price
            .map_or(0.0, |price| (more_input as f64 * price.input + more_output as f64 * price.output) / 1e6);
        Usage {
            requests: self.requests,
            input: Some(input.saturating_add(more_input)),
            cached: Some(cached),
            output: Some(output.saturating_add(more_output)),
            cost: self.cost().map(|cost| cost + more_cost),
            unbilled: 0,
        }
    }

    /// Why no further request may be made.
    pub fn exhausted(&self) -> Option<CutOff> {
        let spent = Usage { requests: self.requests - self.excused, ..self.at_a_guess() };
        let is_looping = self.budget.requests.is_none() && spent.requests >= DEFAULT_REQUESTS;
        is_looping.then_some(CutOff::DefaultRequests(DEFAULT_REQUESTS)).or_else(|| spent.reaches(self.budget))
    }

    fn cost(&self) -> Option<f64> {
        let [input, cached, output, written, for_an_hour] = self.to_price.map(|count| count as f64);
        let priced = self.price.map(|price| {
            let brief = price.cache_write.unwrap_or(price.input);
            let long = price.cache_write_1h.unwrap_or(2.0 * price.input);
            let surcharge = written * (brief - price.input) + for_an_hour * (long - brief);
            (input * price.input + cached * price.cached + output * price.output + surcharge) / 1e6
        });
        priced.into_iter().chain(self.charged).reduce(|sum, cost| sum + cost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORTED: Tokens = Tokens {
        input: Some(1_000_000),
        cached: Some(500_000),
        output: Some(250_000),
        cache_write: None,
        cache_write_1h: None,
        cost: None,
    };

    #[test]
    fn one_silent_reply_makes_the_total_unknown_but_a_cut_one_does_not() {
        let mut meter = Meter::new(
            Budget::default(),
            Some(Price { input: 1.0, cached: 0.2, output: 3.2, ..Price::default() }),
        );
        meter.requests = 3;
        meter.add(REPORTED, Some((1, 1)));
        meter.add(Tokens::default(), None);
        assert_eq!((meter.usage().input, meter.usage().cost), (Some(1_000_000), Some(1.9)));
        meter.add(Tokens::default(), Some((1, 1)));
        assert_eq!(meter.usage(), Usage { requests: 3, ..Usage::default() });
    }

    #[test]
    fn writes_for_an_hour_have_their_own_rate() {
        let tokens = Tokens { cache_write: Some(600_000), cache_write_1h: Some(200_000), ..REPORTED };
        for (cache_write_1h, cost) in [(None, 5.2), (Some(13.0), 6.2)] {
            let price = Price { input: 4.0, cache_write: Some(5.0), cache_write_1h, ..Price::default() };
            let mut meter = Meter::new(Budget::default(), Some(price));
            meter.add(tokens, None);
            assert_eq!(meter.cost(), Some(cost));
        }
    }

    #[test]
    fn budgets_hold_when_the_provider_reports_nothing() {
        let price = Some(Price { input: 1e6, ..Price::default() });
        for budget in [
            Budget { tokens: Some(100), ..Budget::default() },
            Budget { cost: Some(100.0), ..Budget::default() },
        ] {
            let mut meter = Meter::new(budget, price);
            meter.add(Tokens::default(), Some((396, 0)));
            assert_eq!(meter.exhausted(), None);
            meter.add_cut(Tokens::default(), Some((4, 0)));
            assert_eq!(meter.exhausted().unwrap().limit(), crate::facts::Limit::Budget);
        }
    }
}
