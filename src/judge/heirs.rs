//! Ties the names that a runner prints to the tests in the source, and a test that is gone to the one in its place.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::facts::OldTest;

/// What a table fills in, in a test's title: `%i`, `$name` or `${row.name}`.
static BLANK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"%[a-zA-Z#$]|\$\{[^}]*\}|\$[\w.]*\w").expect("the pattern is valid"));
/// These bound the work for each test.
const MOST_PATTERNS: usize = 200;
const MOST_ROWS_COMPARED: usize = 500;

/// Names from the source, of which some are titles with blanks.
struct Names<'a> {
    plain: HashSet<&'a str>,
    patterns: Vec<(Regex, &'a str)>,
}

impl<'a> Names<'a> {
    fn new(names: impl Iterator<Item = &'a str>) -> Self {
        let plain: HashSet<_> = names.collect();
        // A title that is all blanks would fit any test.
        let says_more = |name: &&str| BLANK.split(name).any(|text| text.contains(char::is_alphanumeric));
        let mut titles: Vec<_> =
            plain.iter().copied().filter(|it| BLANK.is_match(it)).filter(says_more).collect();
        titles.sort_by_key(|title| (std::cmp::Reverse(title.len()), *title));
        let pattern = |title: &'a str| {
            let texts: Vec<_> = BLANK.split(title).map(regex::escape).collect();
            let first = if texts[0].is_empty() { r"(\S*)" } else { "(.*)" };
            let pattern = format!("{}{first}{}$", texts[0], texts[1..].join("(.*)"));
            Some((Regex::new(&pattern).ok()?, title))
        };
        Self { patterns: titles.into_iter().take(MOST_PATTERNS).filter_map(pattern).collect(), plain }
    }

    /// The test's name in the source, and what tells it from the other rows of its table.
    fn find(&self, test: &str) -> Option<(&'a str, String)> {
        let named = |name| {
            let name = *self.plain.get(name)?;
            Some((name, test.rsplit_once(name)?.1.into()))
        };
        let filled_in = || {
            self.patterns.iter().find_map(|(pattern, title)| {
                let blanks = pattern.captures(test)?;
                Some((*title, blanks.iter().skip(1).flatten().flat_map(|it| [it.as_str(), " "]).collect()))
            })
        };
        // Mocha joins titles with a mere space, and JUnit 4 puts a row's number before the name.
        let endings = test.match_indices(' ').map(|(at, _)| &test[at + 1..]);
        let mut words = [test.split('[').next().unwrap_or(test), test].into_iter().flat_map(words);
        let title = [test].into_iter().chain(endings).chain(test.rsplit(" › ")).find_map(named);
        title.or_else(filled_in).or_else(|| words.find_map(named))
    }
}

/// The innermost first.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.rsplit(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// The tests that the changed files held.
pub struct Sources<'a> {
    names: Names<'a>,
    by_name: HashMap<&'a str, Vec<&'a OldTest>>,
}

impl<'a> Sources<'a> {
    pub fn new(tests: &'a [OldTest]) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        tests.iter().for_each(|test| by_name.entry(test.name.as_str()).or_default().push(test));
        Self { names: Names::new(by_name.keys().copied()), by_name }
    }

    pub fn of(&self, test: &str) -> &[&'a OldTest] {
        self.names.find(test).map_or(&[], |(name, _)| &self.by_name[name])
    }

    /// A row's name without its number. `test_1` is no row, and `test[2-7]` is known by its values.
    pub fn table_of(&self, test: &str) -> Option<String> {
        let behind_its_name = || Some(test.strip_suffix(&self.names.find(test)?.1)?.len());
        let (name, row) = test.split_at(test.find('[').or_else(behind_its_name)?);
        let mut numbers = row.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty());
        let number = numbers.next()?;
        numbers.all(|it| it == number).then(|| format!("{name}{}", row.replace(number, "")))
    }
}

/// The new tests that pass, by their names in the source and by their rows. Each takes the place of one old test.
pub struct Heirs<'a>(HashMap<&'a str, BTreeMap<String, Vec<&'a str>>>);

impl<'a> Heirs<'a> {
    pub fn new(old: &'a [OldTest], new: impl Iterator<Item = &'a str>) -> Self {
        let names = Names::new(old.iter().filter_map(|test| test.now.as_deref()));
        let mut heirs = HashMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (test, (name, row)) in new.filter_map(|test| Some((test, names.find(test)?))) {
            heirs.entry(name).or_default().entry(row).or_default().push(test);
        }
        Self(heirs)
    }

    /// Takes one for `test`, if `fits` agrees. It is given a new test, and how near its row is to the old one.
    pub fn take(&mut self, sources: &Sources, test: &str, fits: impl Fn(&str, Row) -> bool) -> bool {
        let Some((name, row)) = sources.names.find(test) else { return false };
        let shares = |new: &str| {
            let (old, new): (Vec<_>, Vec<_>) = (words(&row).collect(), words(new).collect());
            let mut pairs = old.iter().zip(&new).chain(old.iter().rev().zip(new.iter().rev()));
            pairs.any(|(old, new)| old == new)
        };
        let nearness = |new: &str| match shares(new) {
            _ if new == row => Row::Same,
            true => Row::Like,
            false => Row::Other,
        };
        sources.by_name[name].iter().filter_map(|old| old.now.as_deref()).any(|name| {
            let Some(rows) = self.0.get_mut(name) else { return false };
            let fitting = |(new, tests): (&String, &Vec<&str>)| {
                let nearness = nearness(new);
                tests.iter().rposition(|test| fits(test, nearness)).map(|at| (nearness, new.clone(), at))
            };
            let nearest = || rows.iter().take(MOST_ROWS_COMPARED).filter_map(fitting).min();
            let best = rows.get_key_value(&row).and_then(fitting).or_else(nearest);
            best.and_then(|(_, new, at)| Some(rows.get_mut(&new)?.swap_remove(at))).is_some()
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    /// Also where there is no table.
    Same,
    /// They have a word or a value in the same place.
    Like,
    Other,
}

#[test]
fn a_printed_name_leads_to_its_source_and_its_row() {
    let names = Names::new(["test_a", "%i km cost %i", "adds ${a} up", "adds", "%s", "TestB"].into_iter());
    let rows = [
        ("t.py::test_a[2-7]", Some(("test_a", "[2-7]"))),
        ("A.[8].test_a[8]", Some(("test_a", "[8]"))),
        ("a.TestB/long", Some(("TestB", "/long"))),
        ("a.js › fare › 2 km cost 7", Some(("%i km cost %i", "2 7 "))),
        ("sum adds 1, 2 up", Some(("adds ${a} up", "1, 2 "))),
        ("sum adds", Some(("adds", ""))),
        ("another", None),
    ];
    for (test, expected) in rows {
        assert_eq!(names.find(test), expected.map(|(name, row)| (name, row.into())), "{test}");
    }
}
