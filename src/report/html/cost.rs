//! The plot of complete rate against cost. Its coordinates are points of 100, from the top left.

use crate::report::candidate::Candidate;
use crate::report::table::percent;
use crate::report::text::{line, some_of};

/// Costs that lie further apart than this would crowd at the left of an even axis.
const WIDEST_EVEN: f64 = 20.0;
/// A dot's width in pixels, and about its width and height in points of the plot.
const DOT_PIXELS: i32 = 21;
const DOT_POINTS: [f64; 2] = [2.5, 6.0];

pub struct Plot {
    /// The cheapest first.
    pub dots: Vec<Dot>,
    /// Each with its place.
    pub ticks: Vec<(f64, String)>,
    pub is_logarithmic: bool,
    /// The candidates that have no place in it.
    pub absent: String,
}

pub struct Dot {
    pub name: String,
    pub rate: String,
    pub cost: String,
    /// If some trials have no cost: how many have, and of how many.
    pub priced: Option<(usize, usize)>,
    /// The pixels by which it is moved sideways, so as to cover no other.
    pub aside: i32,
    pub x: f64,
    /// Of the rate, and of its interval's ends.
    pub y: [f64; 3],
    /// No other costs as little and completes as much.
    pub is_unbeaten: bool,
}

impl Plot {
    /// `None` when no cost is known.
    pub fn of(candidates: &[Candidate]) -> Option<Self> {
        let (mut known, mut absent) = (Vec::new(), Vec::new());
        for candidate in candidates {
            match (candidate.cost_per_trial, candidate.complete_rate, candidate.interval) {
                (Some(cost), Some(rate), Some([low, high])) => {
                    known.push((cost, [rate, low, high], candidate))
                }
                _ => absent.push(&candidate.name),
            }
        }
        known.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1[0].total_cmp(&a.1[0])));
        let (has_free, most) = (known.first()?.0 <= 0.0, known.last()?.0);
        let least = known.iter().map(|it| it.0).find(|cost| *cost > 0.0).unwrap_or(most);
        let is_logarithmic = most > least * WIDEST_EVEN;
        let ticks = match is_logarithmic {
            true => has_free.then_some(0.0).into_iter().chain(decades(least, most)).collect(),
            false => steps(most),
        };
        // What is free stands one step to the left of the rest.
        let scale =
            |cost: f64| if is_logarithmic { cost.log10().max(least.log10().floor() - 1.0) } else { cost };
        let (left, right) = (scale(*ticks.first()?), scale(*ticks.last()?));
        let place = |cost| points((scale(cost) - left) / (right - left));
        let dots = known.iter().map(|(cost, rates, candidate)| Dot {
            name: line(&candidate.name, 200),
            rate: percent(rates[0]),
            cost: amount(*cost),
            priced: (candidate.unpriced() > 0)
                .then(|| (candidate.judged - candidate.unpriced(), candidate.judged)),
            aside: 0,
            x: place(*cost),
            y: rates.map(|rate| points(1.0 - rate)),
            is_unbeaten: !known.iter().any(|(other_cost, [other_rate, ..], _)| {
                other_cost <= cost && *other_rate >= rates[0] && (other_cost < cost || *other_rate > rates[0])
            }),
        });
        Some(Self {
            dots: side_by_side(dots.collect()),
            ticks: ticks.iter().map(|tick| (place(*tick), amount(*tick))).collect(),
            is_logarithmic,
            absent: some_of(&absent, 5),
        })
    }

    pub fn has_moved_dots(&self) -> bool {
        self.dots.iter().any(|dot| dot.aside != 0)
    }

    /// The line through the unbeaten, piece by piece.
    pub fn frontier(&self) -> Vec<(&Dot, &Dot)> {
        let unbeaten = self.dots.iter().filter(|dot| dot.is_unbeaten);
        unbeaten.clone().zip(unbeaten.skip(1)).collect()
    }
}

/// Moves each dot that would cover another toward the middle.
fn side_by_side(mut dots: Vec<Dot>) -> Vec<Dot> {
    for at in 0..dots.len() {
        let (x, y) = (dots[at].x, dots[at].y[0]);
        let is_near = |dot: &&Dot| (dot.x - x).abs() < DOT_POINTS[0] && (dot.y[0] - y).abs() < DOT_POINTS[1];
        let taken = dots[..at].iter().filter(is_near).map(|dot| dot.aside.abs() + DOT_PIXELS).max();
        dots[at].aside = taken.unwrap_or(0) * if x > 80.0 { -1 } else { 1 };
    }
    dots
}

pub fn points(share: f64) -> f64 {
    (share * 1e4).round() / 100.0
}

/// To three digits, however small: a trial can cost a fraction of a cent.
fn amount(cost: f64) -> String {
    format!("{cost:.2e}").parse().unwrap_or(cost).to_string()
}

fn decades(least: f64, most: f64) -> Vec<f64> {
    (least.log10().floor() as i32..=most.log10().ceil() as i32).map(|power| 10_f64.powi(power)).collect()
}

/// From zero to past `most`, in at most four round steps.
fn steps(most: f64) -> Vec<f64> {
    if most <= 0.0 {
        return vec![0.0, 1.0];
    }
    let unit = 10_f64.powf((most / 4.0).log10().floor());
    let step = unit * [1.0, 2.0, 5.0].into_iter().find(|times| unit * times * 4.0 >= most).unwrap_or(10.0);
    (0..=(most / step).ceil() as u32).map(|count| f64::from(count) * step).collect()
}
