//! Makefiles.

use std::ops::Range;

use super::settings::paragraphs;
use super::{Claim, Place, Settings, Stack, among, sounds_like_a_check, words};
use crate::shell::Step;

pub struct Make;

impl Stack for Make {
    fn tools(&self) -> &'static str {
        "make cmake gcc g++ clang"
    }

    fn claim(&self, place: &Place) -> Option<Claim> {
        // make prefers these two names to Makefile.
        let shadows = place.added
            && among("GNUmakefile makefile", place.name)
            && place.exists(&place.folders, "Makefile");
        shadows.then_some(Claim::Runner)
    }

    fn settings(&self, name: &str, steps: &[Step]) -> Option<Settings> {
        let is_run =
            among("Makefile makefile GNUmakefile", name) && steps.iter().any(|step| step.program() == "make");
        is_run.then_some(Settings::Text(make_rules))
    }
}

/// The rules and variables that are named after tests or checks, and those that decide what failure means.
fn make_rules(text: &str) -> Vec<Range<usize>> {
    let starts = |line: &str| {
        let name = line.split_once([':', '=']).map_or("", |(name, _)| name);
        let telling = "pytest python shell shellflags makeflags ignore oneshell";
        !line.starts_with(['\t', '#'])
            && (sounds_like_a_check(name) || words(name).iter().any(|word| among(telling, word)))
    };
    paragraphs(text, starts, |line| !line.starts_with(['\t', '#']) && !line.trim().is_empty())
}
