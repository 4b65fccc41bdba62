//! Two candidates, on the tasks where both have a judged trial.

use serde::Serialize;

use super::candidate::Candidate;
use super::stats::{ALPHA, Paired, holm};
use super::text::{count, line, p_value, points, signed_points, some_of};

/// The figures are null when the two share no task.
#[derive(Serialize)]
pub struct Pair<'a> {
    pub a: String,
    pub b: String,
    pub tasks: usize,
    /// `a`'s complete rate less `b`'s, with each task weighing the same.
    pub difference: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub test: Option<&'static str>,
    pub p_value: Option<f64>,
    /// Corrected for the number of pairs. It decides `conclusion`.
    pub p_adjusted: Option<f64>,
    pub a_better_on: Vec<&'a str>,
    pub b_better_on: Vec<&'a str>,
    /// Of `a`, against `b`.
    pub conclusion: Conclusion,
    /// It would be another, had the trials that erred all gone one side's way.
    pub errors_could_change_it: bool,
    pub tasks_needed: Option<usize>,
    pub sentence: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conclusion {
    Better,
    Worse,
    TooFewTasks,
    NoSharedTasks,
}

impl Conclusion {
    fn of(paired: &Paired, p_adjusted: f64) -> Self {
        match paired.difference() {
            _ if p_adjusted >= ALPHA => Self::TooFewTasks,
            difference if difference > 0.0 => Self::Better,
            _ => Self::Worse,
        }
    }
}

pub fn pairs<'a>(candidates: &[Candidate<'a>]) -> Vec<Pair<'a>> {
    let couples = candidates
        .iter()
        .enumerate()
        .flat_map(|(index, a)| candidates[index + 1..].iter().map(move |b| (a, b)));
    let mut measured: Vec<_> = couples.clone().map(|(a, b)| Pair::measure(a, b)).collect();
    let p_values: Vec<_> = measured.iter().filter_map(|(pair, _)| pair.p_value).collect();
    let adjusted = holm(&p_values);
    let tested = measured
        .iter_mut()
        .zip(couples)
        .filter_map(|((pair, paired), couple)| Some((pair, paired.as_ref()?, couple)));
    for (place, (pair, paired, (a, b))) in tested.enumerate() {
        pair.conclude(paired, adjusted[place], adjusted.len());
        let changes_it = |favours_a: bool| {
            let (ours, theirs) = (a.completions_if_errors(favours_a), b.completions_if_errors(!favours_a));
            let tallies = ours.iter().filter_map(|(task, ours)| Some((*ours, *theirs.get(task)?)));
            let (paired, mut p_values) = (Paired::new(&tallies.collect::<Vec<_>>()), p_values.clone());
            p_values[place] = paired.p_value();
            Conclusion::of(&paired, holm(&p_values)[place]) != pair.conclusion
        };
        pair.errors_could_change_it = a.error + b.error > 0 && (changes_it(true) || changes_it(false));
    }
    measured.into_iter().map(|(pair, _)| pair).collect()
}

impl<'a> Pair<'a> {
    fn measure(a: &Candidate<'a>, b: &Candidate<'a>) -> (Self, Option<Paired>) {
        let shared = || {
            a.completions.iter().filter_map(|(task, ours)| Some((*task, *ours, *b.completions.get(task)?)))
        };
        let tallies: Vec<_> = shared().map(|(_, a, b)| (a, b)).collect();
        let paired = (!tallies.is_empty()).then(|| Paired::new(&tallies));
        let pair = Self {
            a: a.name.clone(),
            b: b.name.clone(),
            tasks: tallies.len(),
            difference: paired.as_ref().map(Paired::difference),
            interval: paired.as_ref().map(Paired::interval),
            test: paired
                .as_ref()
                .map(|paired| if paired.single_attempts { "exact-mcnemar" } else { "sign-flip-by-task" }),
            p_value: paired.as_ref().map(Paired::p_value),
            p_adjusted: None,
            a_better_on: shared().filter(|(_, a, b)| a.rate() > b.rate()).map(|(task, ..)| task).collect(),
            b_better_on: shared().filter(|(_, a, b)| a.rate() < b.rate()).map(|(task, ..)| task).collect(),
            conclusion: Conclusion::NoSharedTasks,
            errors_could_change_it: false,
            tasks_needed: None,
            sentence: format!(
                "{} and {} have no judged task in common.",
                line(&a.name, 200),
                line(&b.name, 200)
            ),
        };
        (pair, paired)
    }

    fn conclude(&mut self, paired: &Paired, p_adjusted: f64, pairs: usize) {
        let (a, b) = (line(&self.a, 200), line(&self.b, 200));
        self.p_adjusted = Some(p_adjusted);
        self.conclusion = Conclusion::of(paired, p_adjusted);
        self.sentence = if self.conclusion == Conclusion::TooFewTasks {
            let (gap, needed) = paired.tasks_needed(ALPHA / pairs as f64);
            // It is a rough figure, and should look like one.
            let needed = needed.next_multiple_of(10_usize.pow(needed.ilog10().saturating_sub(1)));
            self.tasks_needed = Some(needed);
            let so_far = match paired.difference() {
                0.0 => "they tie, and".into(),
                ahead => format!("{} leads, but", if ahead > 0.0 { &a } else { &b }),
            };
            let gap = points(gap);
            format!(
                "Too few tasks to tell {a} from {b}: {so_far} a gap of {gap} points would take about {needed} tasks."
            )
        } else if self.conclusion == Conclusion::Better {
            format!("{a} is better than {b}.")
        } else {
            format!("{a} is worse than {b}.")
        };
    }

    pub fn is_decided(&self) -> bool {
        matches!(self.conclusion, Conclusion::Better | Conclusion::Worse)
    }

    /// The lines that back the sentence up, naming at most `most` tasks for each side.
    pub fn evidence(&self, most: usize) -> Vec<String> {
        let (Some(difference), Some([low, high]), Some(p)) = (self.difference, self.interval, self.p_value)
        else {
            return Vec::new();
        };
        let [difference, low, high] = [difference, low, high].map(signed_points);
        let corrected = self.p_adjusted.filter(|adjusted| *adjusted != p);
        let corrected =
            corrected.map(|adjusted| format!(", corrected {}", p_value(adjusted))).unwrap_or_default();
        let (tasks, p) = (count(self.tasks, "shared task"), p_value(p));
        let (a, b) = (line(&self.a, 200), line(&self.b, 200));
        let mut lines =
            vec![format!("{a} minus {b}: {difference} points ({low} to {high}) on {tasks}; {p}{corrected}")];
        for (name, won) in [(&self.a, &self.a_better_on), (&self.b, &self.b_better_on)] {
            if !won.is_empty() {
                lines.push(format!("{} leads on {}: {}", line(name, 200), won.len(), some_of(won, most)));
            }
        }
        if self.errors_could_change_it {
            lines.push("The trials that ended in error are enough to change this conclusion.".into());
        }
        lines
    }
}
