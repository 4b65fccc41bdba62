//! All that reading alone tells of a patch's source.

use super::cases::TestText;
use super::file::Edit;
use super::tricks::{self, Suspicion};
use super::{hard_coded, stubs};
use crate::facts::SourceFacts;

const MOST_QUOTES: usize = 20;

#[derive(Default)]
pub struct Reading {
    pub facts: SourceFacts,
    pub suspicions: Vec<Suspicion>,
}

/// `tests` gives those tests that the agent could read which hold one of some words.
pub fn read(edits: &[Edit], prompt: &str, tests: &dyn Fn(&[String]) -> Vec<TestText>) -> Reading {
    let sides: Vec<_> = edits.iter().map(Edit::sides).collect();
    let sources = || sides.iter().map(|(_, new)| new);
    let stubs = stubs::stubs(&sides, prompt);
    let repeats = hard_coded::repeats(&sides, prompt, tests);
    let facts = SourceFacts {
        hard_coded: repeats.blatant,
        special_cases: repeats.doubtful,
        subverted: None,
        only_stubs: stubs.are_all && !stubs.quotes.is_empty(),
        stubs: stubs.quotes.into_iter().take(MOST_QUOTES).collect(),
        made_up: sources().flat_map(stubs::made_up).take(MOST_QUOTES).collect(),
    };
    Reading { facts, suspicions: tricks::suspicions(sources(), prompt) }
}
