//! The order of the tasks, and when to give up on them.

use std::collections::VecDeque;

/// After this many fruitless tasks in a row, the next are drawn from all over the queue: broken
/// tasks tend to be neighbours, with one repository or image to blame.
const SUSPICIOUS: usize = 2;
/// After this many, the run stops.
const HOPELESS: usize = 12;

#[derive(Debug, Clone, Copy, Default)]
pub struct Outcome {
    /// Some trial of the task got a verdict.
    pub judged: bool,
    /// Some were not run, because all before them erred.
    pub abandoned: bool,
}

pub struct Queue {
    waiting: VecDeque<usize>,
    fruitless: usize,
    last: Outcome,
    /// Seeded, so that a run that stops can be repeated.
    random: fastrand::Rng,
}

impl Queue {
    pub fn new(tasks: Vec<usize>) -> Self {
        Self {
            waiting: tasks.into(),
            fruitless: 0,
            last: Outcome::default(),
            random: fastrand::Rng::with_seed(1),
        }
    }

    /// None while things look hopeless. A task that is still open may yet change that.
    pub fn next(&mut self) -> Option<usize> {
        match self.fruitless {
            _ if self.waiting.is_empty() => None,
            ..SUSPICIOUS => self.waiting.pop_front(),
            SUSPICIOUS..HOPELESS => self.waiting.remove(self.random.usize(..self.waiting.len())),
            HOPELESS.. => None,
        }
    }

    pub fn note(&mut self, outcome: Outcome) {
        self.fruitless = if outcome.judged { 0 } else { self.fruitless + 1 };
        self.last = outcome;
    }

    pub fn gave_up(&self) -> bool {
        !self.waiting.is_empty() || self.last.abandoned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks_run(total: usize, works: impl Fn(usize) -> bool) -> usize {
        let mut queue = Queue::new((0..total).collect());
        let mut run = 0;
        while let Some(task) = queue.next() {
            queue.note(Outcome { judged: works(task), abandoned: false });
            run += 1;
        }
        assert_eq!(queue.gave_up(), run < total);
        run
    }

    #[test]
    fn a_run_in_which_everything_errs_stops() {
        assert_eq!(tasks_run(5000, |_| false), HOPELESS);
    }

    #[test]
    fn a_block_of_broken_tasks_does_not_stop_the_rest() {
        assert_eq!(tasks_run(12, |task| task == 11), 12);
        assert_eq!(tasks_run(60, |task| task >= 20), 60);
        assert_eq!(tasks_run(500, |task| !(100..175).contains(&task)), 500);
    }
}
