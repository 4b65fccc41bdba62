//! Makefiles.

use std::collections::HashSet;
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

/// The rules and variables that are named after tests or checks, those that decide what failure means,
/// and the thresholds and options that such rules use.
fn make_rules(text: &str) -> Vec<Range<usize>> {
    let name = |line: &'_ str| -> String { line.split_once([':', '=']).map_or("", |(name, _)| name).into() };
    let is_checks = |line: &str| {
        let telling = "pytest python shell shellflags makeflags ignore oneshell";
        !line.starts_with(['\t', '#'])
            && (sounds_like_a_check(&name(line))
                || words(&name(line)).iter().any(|word| among(telling, word)))
    };
    let ends = |line: &str| !line.starts_with(['\t', '#']) && !line.trim().is_empty();
    let rules: String = paragraphs(text, is_checks, ends).into_iter().map(|rule| &text[rule]).collect();
    let used: HashSet<_> =
        rules.split('$').filter_map(|rest| rest.get(1..)?.split([')', '}']).next()).collect();
    let is_threshold = |line: &str| {
        let Some((variable, value)) = line.split_once('=') else { return false };
        let variable = variable.trim_end_matches([' ', ':', '?', '+']).rsplit(' ').next().unwrap_or_default();
        let is_option =
            words(variable).iter().any(|word| among("opts options args exclude skip select", word));
        used.contains(variable) && (is_option || value.trim().trim_end_matches('%').parse::<f64>().is_ok())
    };
    paragraphs(text, |line| is_checks(line) || is_threshold(line), ends)
}
