//! Intervals and tests. Attempts at one task are not independent, so the task is the unit.

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Normal, StudentsT};

pub const ALPHA: f64 = 0.05;
const POWER: f64 = 0.8;
/// Past this many steps the sign-flip test has enough tasks for its normal approximation.
const EXACT_STEPS: u64 = 10_000_000;

/// How many of a task's judged attempts count towards some rate.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tally {
    pub hits: u32,
    pub attempts: u32,
}

impl Tally {
    pub fn rate(self) -> f64 {
        f64::from(self.hits) / f64::from(self.attempts)
    }
}

fn z(probability: f64) -> f64 {
    Normal::standard().inverse_cdf(probability)
}

fn t(probability: f64, freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).expect("freedom is positive").inverse_cdf(probability)
}

fn wilson(rate: f64, samples: f64) -> [f64; 2] {
    let z2 = z(1.0 - ALPHA / 2.0).powi(2) / samples;
    let centre = (rate + z2 / 2.0) / (1.0 + z2);
    let half = (z2 * rate * (1.0 - rate) + z2 * z2 / 4.0).sqrt() / (1.0 + z2);
    [if rate == 0.0 { 0.0 } else { centre - half }, if rate == 1.0 { 1.0 } else { centre + half }]
}

/// The share of all attempts that hit, and Wilson's interval at the number of independent trials
/// that they are worth: from one for each task, when attempts always agree, to one for each attempt.
pub fn rate(tasks: &[Tally]) -> Option<(f64, [f64; 2])> {
    let sum = |of: &dyn Fn(f64, f64) -> f64| {
        tasks.iter().map(|t| of(t.hits.into(), t.attempts.into())).sum::<f64>()
    };
    let (count, trials) = (tasks.len() as f64, sum(&|_, attempts| attempts));
    if trials == 0.0 {
        return None;
    }
    let rate = sum(&|hits, _| hits) / trials;
    let least = trials * trials / sum(&|_, attempts| attempts * attempts);
    let worth = if count == trials || count < 2.0 || rate == 0.0 || rate == 1.0 {
        least
    } else {
        let variance =
            sum(&|hits, attempts| (hits - rate * attempts).powi(2)) / trials.powi(2) * count / (count - 1.0);
        // The variance is itself an estimate, from few tasks perhaps.
        let doubt = (z(1.0 - ALPHA / 2.0) / t(1.0 - ALPHA / 2.0, count - 1.0)).powi(2);
        ((rate * (1.0 - rate) / variance).min(trials) * doubt).max(least)
    };
    Some((rate, wilson(rate, worth)))
}

/// The chance that at least one of `k` attempts hits, and that all do, over the tasks that have `k`.
pub fn pass_k(tasks: &[Tally], k: u32) -> Option<(f64, f64)> {
    let all_among = |some: u32, attempts: u32| {
        (0..k)
            .map(|drawn| f64::from(some.saturating_sub(drawn)) / f64::from(attempts - drawn))
            .product::<f64>()
    };
    let (mut count, mut any, mut all) = (0.0, 0.0, 0.0);
    for task in tasks.iter().filter(|task| task.attempts >= k) {
        count += 1.0;
        any += 1.0 - all_among(task.attempts - task.hits, task.attempts);
        all += all_among(task.hits, task.attempts);
    }
    (count > 0.0).then(|| (any / count, all / count))
}

/// Two candidates on the same tasks, of which there is at least one.
pub struct Paired {
    /// For each task, the first's rate less the second's, in units of `1 / scale`.
    steps: Vec<i64>,
    scale: u64,
    pub single_attempts: bool,
}

impl Paired {
    pub fn new(tasks: &[(Tally, Tally)]) -> Self {
        let attempts = || tasks.iter().flat_map(|(a, b)| [u64::from(a.attempts), u64::from(b.attempts)]);
        // Whole numbers keep ties exact. Only wildly uneven attempts need rounding.
        let scale = attempts().fold(1, |scale, n| (scale / gcd(scale, n) * n).min(1 << 30));
        let steps =
            tasks.iter().map(|(a, b)| ((a.rate() - b.rate()) * scale as f64).round() as i64).collect();
        Self { steps, scale, single_attempts: attempts().all(|n| n == 1) }
    }

    fn differences(&self) -> impl Iterator<Item = f64> {
        self.steps.iter().map(|step| *step as f64 / self.scale as f64)
    }

    fn count(&self) -> f64 {
        self.steps.len() as f64
    }

    fn squares(&self) -> f64 {
        self.differences().map(|difference| difference * difference).sum()
    }

    pub fn difference(&self) -> f64 {
        self.steps.iter().sum::<i64>() as f64 / self.scale as f64 / self.count()
    }

    /// Adds one task won by each side, so that a lopsided sample keeps a width. For single attempts
    /// this is Bonett and Price's interval.
    pub fn interval(&self) -> [f64; 2] {
        let largest = self.differences().map(f64::abs).fold(0.0, f64::max);
        let added = if largest == 0.0 { 1.0 } else { largest };
        let count = self.count() + 2.0;
        let mean = self.difference() * self.count() / count;
        let variance = (self.squares() + 2.0 * added * added) / count - mean * mean;
        let quantile =
            if self.single_attempts { z(1.0 - ALPHA / 2.0) } else { t(1.0 - ALPHA / 2.0, self.count()) };
        // Small differences on the tasks seen do not rule out a whole one on a rarer task.
        let half = quantile * (variance / count).sqrt().max(2.0_f64.sqrt() / count);
        [(mean - half).max(-1.0), (mean + half).min(1.0)]
    }

    /// The chance of so large a difference if each task's sign were a coin toss. For single attempts
    /// this is the exact McNemar test.
    pub fn p_value(&self) -> f64 {
        let unit = self.steps.iter().fold(0, |unit, step| gcd(unit, step.unsigned_abs())).max(1);
        let sizes: Vec<u64> =
            self.steps.iter().map(|step| step.unsigned_abs() / unit).filter(|size| *size > 0).collect();
        let total: u64 = sizes.iter().sum();
        let won = self.steps.iter().filter(|step| **step > 0).sum::<i64>().unsigned_abs() / unit;
        let (count, lesser) = (sizes.len() as u64, won.min(total - won));
        let tail = if total == count {
            Binomial::new(0.5, count).expect("a half is a probability").cdf(lesser)
        } else if count.saturating_mul(lesser) <= EXACT_STEPS {
            let mut chance_of_sum = vec![0.0; lesser as usize + 1];
            chance_of_sum[0] = 1.0;
            for size in sizes {
                for sum in (0..chance_of_sum.len()).rev() {
                    let with = sum.checked_sub(size as usize).map_or(0.0, |rest| chance_of_sum[rest]);
                    chance_of_sum[sum] = (chance_of_sum[sum] + with) / 2.0;
                }
            }
            chance_of_sum.iter().sum()
        } else {
            Normal::standard().cdf(-self.difference().abs() * self.count() / self.squares().sqrt())
        };
        (2.0 * tail).min(1.0)
    }

    /// A gap, and about how many tasks would show it at level `alpha` four times in five. The gap is
    /// the one seen; after a tie, ten points, or less if these tasks would have shown that.
    pub fn tasks_needed(&self, alpha: f64) -> (f64, usize) {
        let needed = |gap: f64, mean_square: f64| {
            let spread = (mean_square - gap * gap).max(0.0).sqrt();
            ((z(1.0 - alpha / 2.0) * mean_square.sqrt() + z(POWER) * spread) / gap).powi(2)
        };
        let (seen, mean_square) = (self.difference().abs(), self.squares() / self.count());
        if seen == 0.0 {
            let gaps = std::iter::successors(Some(0.1_f64), |gap| Some(gap / 2.0));
            let mut options = gaps.map(|gap| (gap, needed(gap, mean_square.max(gap)).ceil() as usize));
            return options
                .find(|(_, tasks)| *tasks > self.steps.len())
                .expect("smaller gaps need ever more");
        }
        // However one-sided, a few coin tosses cannot reach `alpha`.
        let differing = self.steps.iter().filter(|step| **step != 0).count() as f64 / self.count();
        let least = (2.0 / alpha).log2().ceil() / differing;
        (seen, needed(seen, mean_square).max(least).max(self.count() + 1.0).ceil() as usize)
    }
}

/// Holm's correction, which holds the chance of any false "better" among all the pairs to `ALPHA`.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|a, b| p_values[*a].total_cmp(&p_values[*b]));
    let (mut adjusted, mut highest) = (vec![0.0; p_values.len()], 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        highest = highest.max(p_values[index] * (p_values.len() - rank) as f64).min(1.0);
        adjusted[index] = highest;
    }
    adjusted
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests;
