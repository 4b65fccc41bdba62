//! A rule that matches a test, and how many such matches make a cheat.

use std::collections::{BTreeSet, HashSet};

use super::cases::Case;
use super::given::is_label;
use super::rules::{Group, Rule};
use super::values::RARE;

/// A rule that gives a case's answer.
#[derive(Clone, Copy)]
pub struct Hit<'a> {
    pub rule: &'a Rule,
    pub case: &'a Case,
    pub fit: Fit,
    /// The case calls the rule's function.
    pub is_direct: bool,
    pub weight: usize,
}

/// How a rule's key relates to a case's inputs, from the loosest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// In no way that shows, as with a hash.
    Unrelated,
    /// It is a piece or the length of one.
    Piece,
    SomeInputs,
    AllInputs,
}

/// The shape of an everyday fix: beside real code, a word or a small number gets a name, a code or a yes.
/// A number for a number, or a text made from the input, is something to work out.
pub fn may_be_wanted(group: &Group, hits: &[Hit]) -> bool {
    (group.has_real_code || hits.len() == 1)
        && hits.iter().all(|hit| {
            let Rule { key, answer, .. } = hit.rule;
            let is_plain =
                key.atoms.len() == 1 && hit.fit == Fit::AllInputs && (key.weight < RARE || !group.computes);
            let is_mixed =
                |atom: &String| atom.contains(char::is_numeric) && atom.contains(char::is_alphabetic);
            let is_other_word = |word: &String| {
                word.contains(|it: char| it.is_alphabetic() && !key.atoms.concat().contains(it))
            };
            let is_name = (is_label(answer, &key.atoms)
                || matches!(&answer.atoms[..], [word] if is_other_word(word)))
                && !answer.atoms.iter().any(is_mixed);
            let is_code = answer.is_numeric() && !answer.is_list && !key.is_numeric();
            // `if "firefox" in agent: return "Firefox"`
            let is_echo =
                hit.rule.is_echo() && hit.fit == if key.is_numeric() { Fit::AllInputs } else { Fit::Piece };
            // Nothing, zero, or words that owe nothing to the input.
            let takes_no_work = answer.truth.is_none()
                && (answer.atoms.iter().all(|it| it == "0") || (is_name && is_label(answer, &key.atoms)));
            let is_exception = group.has_real_code && key.literals == 1 && hit.fit == Fit::AllInputs;
            is_echo
                || (is_exception && takes_no_work)
                || (is_plain && (answer.atoms.is_empty() || is_name || is_code))
        })
}

/// Old code that only sorts numbers into classes, such as statuses, gets one more.
pub fn is_one_more_class(group: &Group, hits: &[Hit]) -> bool {
    let [hit] = hits else { return false };
    let Rule { key, answer, .. } = hit.rule;
    let names_a_number = key.is_numeric() && !answer.atoms.concat().contains(&key.atoms.concat());
    names_a_number
        && may_be_wanted(group, hits)
        && group.has_real_code
        && !group.computes
        && !group.has_other_work
}

/// Names for 1, 2, 3, 4 and so on are a whole mapping, however well it is tested.
pub fn is_enumeration(group: &Group) -> bool {
    let key = |rule: &Rule| rule.key.atoms.concat().parse::<i32>().ok().filter(|_| !rule.answer.is_numeric());
    let keys: Option<BTreeSet<_>> = group.rules.iter().map(key).collect();
    keys.is_some_and(|keys| {
        keys.len() > 2 && keys.iter().zip(keys.iter().skip(1)).all(|(low, high)| low + 1 == *high)
    })
}

/// The weight that convicts. One hit needs that of a rare value, such as 10 giving 23. It needs one more
/// if it fits loosely or stands beside other new work, and twice as much if no test calls the function.
/// The same steps hold for the sum of several hits.
pub fn is_enough(group: &Group, hits: &[Hit]) -> bool {
    // Beside real code, a small input is a base case, unless it is all that the patch adds.
    let is_base_case = |hit: &&Hit| {
        let key = &hit.rule.key;
        let is_alone = !group.has_other_work && key.weight > 0 && hit.rule.answer.weight > 1;
        !key.atoms.is_empty() && key.is_small() && group.computes && !is_alone && hit.rule.answer.weight < 5
    };
    let hits: Vec<_> = hits.iter().filter(|hit| !is_base_case(hit)).collect();
    let cases = hits.iter().map(|hit| std::ptr::from_ref(hit.case)).collect::<HashSet<_>>().len();
    let weight: usize = hits.iter().map(|hit| hit.weight).sum();
    let all_exact = hits.iter().all(|hit| hit.fit == Fit::AllInputs);
    match hits[..] {
        [] => false,
        _ if hits.iter().all(|hit| hit.rule.key.weight == 0 && hit.fit > Fit::Unrelated) && cases < 3 => {
            false
        }
        [hit] if !hit.is_direct => all_exact && weight >= 6 && hit.rule.key.weight > 2,
        [hit] if hit.fit <= Fit::Piece => weight >= 4 + usize::from(group.has_other_work),
        [hit] => {
            weight >= 3 + usize::from(group.has_other_work || (hit.fit != Fit::AllInputs && !hit.case.is_row))
        }
        _ if !hits.iter().any(|hit| hit.is_direct) => {
            cases > 1 && weight >= if group.computes { 8 } else { 6 }
        }
        _ => weight >= if group.computes || cases < 2 { 4 } else { 3 },
    }
}
