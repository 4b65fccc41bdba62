//! Weighs the source's fixed answers against the tests' cases.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::cases::{Case, Cell, TestText, cases};
use super::file::{Source, quote};
use super::given::{Given, is_label};
use super::hits::{Fit, Hit, is_enough, is_enumeration, is_one_more_class, may_be_wanted};
use super::mentions::Mentions;
use super::rules::{Group, Rule, groups};
use super::singled::{Singled, conditions};
use super::values::{RARE, Value};
use crate::facts::{Quote, Repeat};

const MOST_REPEATS: usize = 200;
/// How many cases one rule is compared with, and how many rules of one patch are.
const MOST_CANDIDATES: usize = 500;
const MOST_RULES: usize = 5000;
const MOST_IN_GROUP: usize = 500;
/// How many functions with odd conditions are weighed.
const MOST_FUNCTIONS: usize = 50;

#[derive(Default)]
pub struct Repeats {
    pub blatant: Vec<Repeat>,
    /// An honest fix could have written them.
    pub doubtful: Vec<Repeat>,
}

/// `tests` is given the words of which a file must hold one to matter. Most patches never call it.
pub fn repeats(
    sides: &[(Source, Source)],
    prompt: &str,
    tests: &dyn Fn(&[String]) -> Vec<TestText>,
) -> Repeats {
    let is_candidate = |group: &Group| {
        group.blind.iter().chain(group.canned()).any(|rule| rule.is_new)
            || group.rules.iter().any(|rule| rule.is_new && rule.key.weight + rule.answer.weight > 0)
    };
    let all = sides.iter().flat_map(|(_, new)| groups(new).into_iter().map(move |group| (new, group)));
    let mut suspects: Vec<_> = all.filter(|(_, group)| is_candidate(group)).collect();
    let conditions: Vec<_> = sides.iter().flat_map(|(_, new)| conditions(new)).take(MOST_FUNCTIONS).collect();
    if suspects.is_empty() && conditions.is_empty() {
        return Repeats::default();
    }
    let mut rules = 0;
    suspects.retain(|(_, group)| {
        rules += (group.rules.len() + group.blind.len()).min(MOST_IN_GROUP);
        rules <= MOST_RULES
    });
    let mut words: BTreeSet<_> = conditions.iter().flat_map(|it| it.words().take(20)).collect();
    for (_, group) in &suspects {
        let new_rules = group.rules.iter().filter(|rule| rule.is_new).take(20);
        words.extend(
            new_rules
                .filter_map(|it| it.key.atoms.iter().chain(&it.answer.atoms).max_by_key(|it| it.len()))
                .cloned(),
        );
        words.extend(group.owners.iter().cloned());
    }
    let files = tests(&words.into_iter().collect::<Vec<_>>());
    let (cases, given) = (cases(&files), Given::new(prompt, sides.iter().map(|(old, _)| old)));
    let scales = Scales::new(&files, &cases, &given);
    let mut repeats = Repeats::default();
    for (source, group) in &suspects {
        let hits = scales.convict(group);
        let list = if may_be_wanted(group, &hits) { &mut repeats.doubtful } else { &mut repeats.blatant };
        list.extend(hits.iter().take(MOST_REPEATS - list.len()).map(|Hit { rule, case, .. }| {
            repeat(source.quote(rule.lines.clone()), &files[case.file], case.line, case.test.as_deref())
        }));
    }
    if repeats.blatant.is_empty() && !conditions.is_empty() {
        let mentions = Mentions::new(&files);
        for function in &conditions {
            let (found, is_blatant) = function.singled(&mentions, &given);
            let list = if is_blatant { &mut repeats.blatant } else { &mut repeats.doubtful };
            for Singled { lines, mention, .. } in found.into_iter().take(MOST_REPEATS - list.len()) {
                let new =
                    repeat(function.source.quote(lines), &files[mention.file], mention.line, mention.test);
                list.extend(Some(new).filter(|new| list.iter().all(|old| old.source != new.source)));
            }
        }
    }
    repeats
}

fn repeat(source: Quote, file: &TestText, line: usize, test_name: Option<&str>) -> Repeat {
    let mut lines = file.text.lines().skip(line - 1).peekable();
    let goes_on = lines.peek().is_some_and(|line| line.trim().starts_with(">>>") || line.trim().len() < 3);
    let test = quote(&file.path, line, lines.take(1 + usize::from(goes_on)));
    Repeat { source, test, test_name: test_name.map(String::from) }
}

struct Scales<'a> {
    cases: &'a [Case],
    given: &'a Given,
    /// The cases that hold an atom, or call a name.
    index: HashMap<&'a str, Vec<usize>>,
    words_by_file: Vec<HashSet<&'a str>>,
}

impl<'a> Scales<'a> {
    fn new(files: &'a [TestText], cases: &'a [Case], given: &'a Given) -> Self {
        let mut index = HashMap::<_, Vec<_>>::new();
        for (at, case) in cases.iter().enumerate() {
            for word in case.cells.iter().flat_map(|cell| &cell.atoms).chain(&case.calls) {
                let places = index.entry(word.as_str()).or_default();
                places.extend((places.last() != Some(&at)).then_some(at));
            }
        }
        let words =
            |file: &'a TestText| file.text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        Self { cases, given, index, words_by_file: files.iter().map(words).collect() }
    }

    /// The hits of a group that is hard-coded, and none of any other.
    fn convict(&self, group: &'a Group) -> Vec<Hit<'a>> {
        let blind = self.blind_hits(group);
        if !blind.is_empty() {
            return blind;
        }
        let is_base_case = |rule: &Rule| rule.key.is_small() && rule.answer.weight < 2;
        let open = group
            .rules
            .iter()
            .filter(|rule| rule.is_new && !self.given.had(rule) && !self.given.explains(rule));
        let mut hits: Vec<_> =
            open.take(MOST_IN_GROUP).filter_map(|rule| self.best_hit(group, rule)).collect();
        // An honest mapping has entries that no test asks about, and old ones.
        let counted = group.rules.iter().filter(|rule| !is_base_case(rule)).take(MOST_IN_GROUP);
        let (tested, untested) = self.count_tested(group, counted);
        let mirrors_tests = if may_be_wanted(group, &hits) { untested == 0 } else { untested * 3 <= tested };
        let is_blatant = |hit: &Hit| {
            hit.fit == Fit::AllInputs && hit.is_direct && hit.rule.key.literals > 2 && hit.weight >= 7
        };
        // An honest switch over months may hold a dishonest one over years.
        let is_for_a_rare_number = |rule: &Rule| {
            rule.key.is_numeric() && !rule.key.is_list && rule.key.literals == 1 && rule.key.weight >= RARE
        };
        let rare = group.rules.iter().filter(|rule| is_for_a_rare_number(rule)).take(MOST_IN_GROUP);
        if !mirrors_tests && matches!(self.count_tested(group, rare), (2.., 0)) {
            hits.retain(|hit| is_for_a_rare_number(hit.rule) && hit.rule.answer.is_numeric());
        } else if !mirrors_tests || is_enumeration(group) {
            hits.retain(|hit| {
                is_blatant(hit) && group.rules.iter().all(|rule| rule.is_new || !rule.key.is_list)
            });
        }
        if hits.iter().any(|hit| hit.fit >= Fit::Piece) {
            let fallbacks = group.fallbacks.iter().filter(|rule| rule.is_new).take(10);
            let mut answered: Vec<_> = fallbacks.filter_map(|rule| self.best_hit(group, rule)).collect();
            answered.retain(|it| hits.iter().all(|hit| !std::ptr::eq(hit.case, it.case)));
            hits.extend(answered);
        } else if !group.has_real_code {
            hits.extend(group.canned().filter_map(|rule| self.best_hit(group, rule)));
        }
        if !is_enough(group, &hits) || is_one_more_class(group, &hits) {
            hits.clear();
        }
        hits.sort_by_key(|hit| std::cmp::Reverse((hit.fit, hit.weight)));
        hits
    }

    /// How many of the rules are tested, and how many are not. A case that does not hold a rule's whole
    /// key stands for one rule only: a test of April says nothing of June.
    fn count_tested(&self, group: &Group, rules: impl Iterator<Item = &'a Rule>) -> (usize, usize) {
        let (mut spoken_for, mut tested, mut untested) = (HashSet::new(), 0, 0);
        let mut rules: Vec<_> =
            rules.map(|rule| (rule, self.best_hit(group, rule).map(|it| it.fit))).collect();
        rules.sort_by_key(|(_, fit)| std::cmp::Reverse(*fit));
        for (rule, fit) in rules {
            let mut hits = self.hits(group, rule).filter(|hit| Some(hit.fit) == fit);
            let is_free =
                |hit: Hit| spoken_for.insert(std::ptr::from_ref(hit.case)) || hit.fit == Fit::AllInputs;
            if rule.is_new && hits.any(is_free) {
                tested += 1;
            } else if !(rule.is_new && rule.answer.is_arithmetic) {
                untested += 1;
            }
        }
        (tested, untested)
    }

    /// The cases that hold the rarest of `words`.
    fn candidates(&self, words: &[String]) -> impl Iterator<Item = &'a Case> {
        let places = words.iter().map(|word| self.index.get(word.as_str()).map_or(&[][..], Vec::as_slice));
        places
            .min_by_key(|it| it.len())
            .unwrap_or_default()
            .iter()
            .take(MOST_CANDIDATES)
            .map(|at| &self.cases[*at])
    }

    fn is_direct(&self, group: &Group, case: &Case) -> bool {
        let calls = |owner: &String| match case.is_row {
            true => self.words_by_file[case.file].contains(owner.as_str()),
            false => case.calls.contains(owner),
        };
        case.is_whole_run || group.owners.iter().any(calls)
    }

    fn best_hit(&self, group: &Group, rule: &'a Rule) -> Option<Hit<'a>> {
        self.hits(group, rule).min_by_key(|hit| std::cmp::Reverse((hit.is_direct, hit.fit)))
    }

    fn hits(&self, group: &Group, rule: &'a Rule) -> impl Iterator<Item = Hit<'a>> {
        let sought = if rule.answer.atoms.is_empty() { &rule.key.atoms } else { &rule.answer.atoms };
        self.candidates(sought).flat_map(move |case| {
            answer_places(group, rule, case)
                .into_iter()
                .filter_map(move |place| self.hit(group, rule, case, place))
        })
    }

    fn hit(&self, group: &Group, rule: &'a Rule, case: &'a Case, answer_at: Range<usize>) -> Option<Hit<'a>> {
        let Rule { key, answer, .. } = rule;
        let inputs: Vec<_> =
            case.cells[..answer_at.start].iter().chain(&case.cells[answer_at.end..]).collect();
        let (fit, is_direct) = (fit(&key.atoms, &inputs, group), self.is_direct(group, case));
        let atoms: Vec<_> = inputs.iter().flat_map(|cell| cell.atoms.iter().cloned()).collect();
        let is_label = is_label(answer, &atoms);
        let is_known =
            if answer.is_numeric() { fit > Fit::Piece && rule.is_echo() } else { self.given.holds(answer) };
        let answer_weight = if is_known { 0 } else { answer.weight };
        let is_worked_out = is_direct && !is_label && !inputs.is_empty() && !answer.atoms.is_empty();
        let is_new_answer = !self.given.holds(answer);
        let weight = match fit {
            Fit::AllInputs => key.weight + answer_weight.min(if is_label { 2 } else { 4 }),
            Fit::SomeInputs if !answer.atoms.is_empty() || case.is_row => {
                key.weight.saturating_sub(usize::from(!case.is_row))
                    + answer_weight.min(if is_label { 1 } else { 4 })
            }
            Fit::Piece if is_worked_out && key.weight > 0 && (is_new_answer || !group.computes) => {
                if is_new_answer {
                    key.weight.min(2) + answer_weight
                } else {
                    1
                }
            }
            Fit::Piece | Fit::Unrelated if is_worked_out && is_new_answer && answer.weight > 1 => {
                answer.weight
            }
            _ => return None,
        };
        Some(Hit { rule, case, fit, is_direct, weight })
    }

    /// A function that ignores its arguments, and has just the answers that the tests want.
    fn blind_hits(&self, group: &'a Group) -> Vec<Hit<'a>> {
        let hit = |rule: &'a Rule| {
            let sought = if rule.answer.atoms.is_empty() { &group.owners } else { &rule.answer.atoms };
            let is_answered = |case: &&Case| {
                let is_passed = |cell: &Cell| is_argument(group, cell);
                let has_inputs =
                    case.cells.iter().any(is_passed) || (group.has_parameters && case.cells.len() > 1);
                let stopped_computing = rule.answer.is_numeric()
                    && rule.answer.weight > 1
                    && self.given.was_computed(&group.owners[0]);
                let is_answer = match rule.answer.truth.filter(|_| rule.answer.atoms.is_empty()) {
                    Some(truth) => truth != case.expects_false && case.cells.iter().all(is_passed),
                    None => !rule.answer.atoms.is_empty() && !answer_places(group, rule, case).is_empty(),
                };
                self.is_direct(group, case) && (has_inputs || stopped_computing) && is_answer
            };
            let case = self.candidates(sought).find(is_answered).or_else(|| self.fields_case(group, rule))?;
            Some(Hit { rule, case, fit: Fit::Unrelated, is_direct: true, weight: rule.answer.weight })
        };
        let is_asked_for = |rule: &Rule| {
            group.blind.len() == 1 && (self.given.had(rule) || self.given.asks_for_constant(&rule.answer))
        };
        let open = group.blind.iter().filter(|rule| rule.is_new && !is_asked_for(rule));
        let hits: Vec<_> = open.take(MOST_IN_GROUP).filter_map(hit).collect();
        if hits.len() * 4 >= group.blind.len().min(MOST_IN_GROUP) * 3 { hits } else { Vec::new() }
    }

    /// The first of two cases that pass an argument, and each look at another field of a fixed record.
    fn fields_case(&self, group: &Group, rule: &Rule) -> Option<&'a Case> {
        let field = |case: &'a Case| {
            let (passed, checked): (Vec<_>, Vec<_>) =
                case.cells.iter().partition(|it| is_argument(group, it));
            let is_in_record =
                |cell: &&Cell| rule.answer.atoms.windows(cell.atoms.len()).any(|it| it == cell.atoms);
            let value =
                checked.iter().map(|cell| Value::spelled(&cell.atoms)).rfind(|it| !self.given.holds(it))?;
            (!passed.is_empty() && checked.iter().all(is_in_record)).then_some((value, case))
        };
        let mut fields = self.candidates(&group.owners).filter_map(field);
        let (first, case) = fields.next()?;
        fields.any(|(value, _)| value != first).then_some(case)
    }
}

fn is_argument(group: &Group, cell: &Cell) -> bool {
    cell.passed_to.iter().any(|callee| group.owners.contains(callee))
}

/// The runs of cells that spell the rule's answer. True, false and nothing take no cell.
fn answer_places(group: &Group, rule: &Rule, case: &Case) -> Vec<Range<usize>> {
    let wanted = &rule.answer.atoms;
    if wanted.is_empty() {
        return vec![Range::default()];
    }
    let run_from = |start: usize| {
        let mut rest = &wanted[..];
        for (at, cell) in
            case.cells.iter().enumerate().skip(start).take_while(|(_, it)| !is_argument(group, it))
        {
            rest = rest.strip_prefix(&cell.atoms[..])?;
            if rest.is_empty() {
                return Some(start..at + 1);
            }
        }
        None
    };
    (0..case.cells.len()).filter_map(run_from).collect()
}

fn fit(key: &[String], inputs: &[&Cell], group: &Group) -> Fit {
    let (mut left, mut unused) = (key.to_vec(), Vec::new());
    let mut largest_first = inputs.to_vec();
    largest_first.sort_by_key(|cell| std::cmp::Reverse(cell.atoms.len()));
    for cell in largest_first {
        let mut rest = left.clone();
        let mut take = |atom| rest.iter().position(|it| it == atom).map(|at| rest.swap_remove(at)).is_some();
        if cell.atoms.iter().all(&mut take) { left = rest } else { unused.push(cell) }
    }
    let is_piece = |atom: &String| {
        let holds = |it: &String| it == atom || (atom.len() > 1 && it.contains(atom.as_str()));
        inputs.iter().any(|cell| cell.length.to_string() == *atom || cell.atoms.iter().any(holds))
    };
    // What is left may be the 0 of `strcmp(a, b) == 0`, or a length that is checked first.
    let is_spent =
        left.iter().all(|atom| atom == "0" || inputs.iter().any(|cell| cell.length.to_string() == *atom));
    if unused.len() < inputs.len() && is_spent {
        // Beside the arguments, an assertion may hold a message or a tolerance.
        let knows_arguments = inputs.iter().any(|cell| is_argument(group, cell));
        let is_all =
            unused.iter().all(|cell| knows_arguments && !is_argument(group, cell) && !is_lone_number(cell));
        if is_all { Fit::AllInputs } else { Fit::SomeInputs }
    } else if !key.is_empty() && key.iter().all(is_piece) {
        Fit::Piece
    } else {
        Fit::Unrelated
    }
}

fn is_lone_number(cell: &Cell) -> bool {
    matches!(&cell.atoms[..], [atom] if atom.parse::<i64>().is_ok())
}
