//! Finds the tests that a name in `goals` or `guards` stands for. People write a bare function, a
//! node id, a dotted path or Django's `test_x (module.Class)`, whatever the runner prints.

use std::collections::HashMap;

use crate::facts::{TestReport, printed_name};

struct Parts<'a> {
    words: Vec<&'a str>,
    /// What follows the first `[`.
    parameters: Option<&'a str>,
}

impl<'a> Parts<'a> {
    fn of(name: &'a str) -> Self {
        let name = printed_name(name.trim());
        if let Some((method, class)) = name.strip_suffix(')').and_then(|name| name.split_once(" ("))
            && !method.contains([' ', '[', ':'])
            && !class.contains(' ')
        {
            let mut words = words(class);
            if words.last() != Some(&method) {
                words.push(method);
            }
            return Self { words, parameters: None };
        }
        match name.split_once('[') {
            Some((path, parameters)) => Self { words: words(path), parameters: Some(parameters) },
            None => Self { words: words(name), parameters: None },
        }
    }

    fn is(&self, test: &Parts) -> bool {
        // A runner that starts in a subfolder leaves the first words out.
        let same =
            test.words.ends_with(&self.words) || (test.words.len() > 1 && self.words.ends_with(&test.words));
        same && match (self.parameters, test.parameters) {
            (None, _) => true,
            (Some(wanted), Some(actual)) => wanted == actual || swebench_writes(actual, wanted),
            (Some(_), None) => false,
        }
    }

    /// Whether this is the file, module or class that holds `test`.
    fn holds(&self, test: &Parts) -> bool {
        self.parameters.is_none() && test.words.windows(self.words.len()).any(|words| words == self.words)
    }
}

/// Whether one of SWE-bench's log readers gives a test's `actual` parameters as `wanted`.
fn swebench_writes(actual: &str, wanted: &str) -> bool {
    let first_word = actual.split_whitespace().next().unwrap_or_default();
    let closed = first_word.rfind(']').map_or(first_word, |end| &first_word[..=end]);
    let is_path = closed.starts_with('/') && !closed.starts_with("//") && !closed.contains('*');
    let last_part = closed.rfind('/').filter(|_| is_path && closed.ends_with(']')).map(|at| &closed[at..]);
    let numbered = || first_word.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3");
    actual.strip_prefix(wanted).is_some_and(|rest| rest.starts_with(' '))
        || actual.split_whitespace().eq(wanted.split(' '))
        || last_part.unwrap_or(closed) == wanted
        || (actual.contains("MouseButton.") && numbered() == wanted)
}

pub fn words(path: &str) -> Vec<&str> {
    let words = path.split(|c: char| c.is_whitespace() || "/.:#›>".contains(c));
    // JUnit 5 puts "()" after a method's name.
    words.map(|word| word.trim_end_matches("()")).filter(|word| !matches!(*word, "" | "py")).collect()
}

pub struct Index<'a> {
    report: &'a TestReport,
    tests: Vec<(&'a str, Parts<'a>)>,
    by_word: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Index<'a> {
    pub fn new(report: &'a TestReport) -> Self {
        let tests: Vec<_> = report.tests.keys().map(|name| (name.as_str(), Parts::of(name))).collect();
        let mut by_word = HashMap::<_, Vec<_>>::new();
        for (position, (_, parts)) in tests.iter().enumerate() {
            for word in &parts.words {
                let positions = by_word.entry(*word).or_default();
                if positions.last() != Some(&position) {
                    positions.push(position);
                }
            }
        }
        Self { report, tests, by_word }
    }

    pub fn find(&self, name: &str) -> Vec<&'a str> {
        let report = self.report;
        let exact = report.aliases.get(name).map_or(name, String::as_str);
        if let Some((exact, _)) = report.tests.get_key_value(exact) {
            let namesakes = report.namesakes(exact).map(|(name, _)| name).filter(|name| name != exact);
            return std::iter::once(exact.as_str()).chain(namesakes).collect();
        }
        let wanted = Parts::of(name);
        let Some(candidates) = wanted.words.last().and_then(|word| self.by_word.get(word)) else {
            return Vec::new();
        };
        let select = |fits: &dyn Fn(&Parts) -> bool| -> Vec<&'a str> {
            let candidates = candidates.iter().map(|position| &self.tests[*position]);
            candidates.filter(|(_, parts)| fits(parts)).map(|(name, _)| *name).collect()
        };
        let tests = select(&|test| wanted.is(test));
        if tests.is_empty() { select(&|test| wanted.holds(test)) } else { tests }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Outcome;

    #[test]
    fn a_name_finds_its_tests_however_it_is_written() {
        let names = [
            "tests/test_a.py::test_sum",
            "tests/test_a.py::test_sum_all",
            "tests/test_a.py::Cart::test_add[1 + 1]",
            "tests/test_a.py::Cart::test_add[2.5]",
            "auth.tests.Login.test_ok",
            "shop::tests::rounds",
            "example.org/shop.TestTotal",
            "example.org/shop.TestTotal/empty",
            "cart.test.js › cart › adds up",
            "b.py::test_stdin[/testbed/a.py-a-/testbed/tests/mine.py]",
            "b.py::test_stdin[//host/share.py]",
            "b.py::test_click[MouseButton.LEFT-x]",
            "b.py::test_text[a  b]",
        ];
        let mut report = TestReport::default();
        names.iter().for_each(|name| report.record(name.to_string(), Outcome::Passed));
        report.aliases.insert("Logging in works.".into(), names[4].into());
        let rows: &[(&str, &[usize])] = &[
            ("test_sum", &[0]),
            ("tests.test_a.test_sum", &[0]),
            ("./tests/test_a.py::test_sum", &[0]),
            ("test_add", &[2, 3]),
            ("Cart::test_add[2.5]", &[3]),
            ("tests/test_a.py::Cart::test_add[1", &[2]),
            ("test_add[2", &[]),
            ("Cart", &[2, 3]),
            ("tests/test_a.py", &[2, 3, 0, 1]),
            ("test_ok (auth.tests.Login)", &[4]),
            ("test_ok (auth.tests.Login.test_ok)", &[4]),
            ("src/auth/tests.py::Login::test_ok", &[4]),
            ("test_ok (auth.tests.Logout)", &[]),
            ("Logging in works.", &[4]),
            ("tests::rounds", &[5]),
            ("TestTotal", &[6]),
            ("TestTotal/empty", &[7]),
            ("cart adds up", &[8]),
            ("b.py::test_stdin[/mine.py]", &[9]),
            ("b.py::test_stdin[/a.py]", &[]),
            ("b.py::test_stdin[/share.py]", &[]),
            ("b.py::test_click[1-x]", &[11]),
            ("b.py::test_text[a b]", &[12]),
            ("sum", &[]),
            ("", &[]),
        ];
        let index = Index::new(&report);
        for (name, expected) in rows {
            assert_eq!(index.find(name), expected.iter().map(|at| names[*at]).collect::<Vec<_>>(), "{name}");
        }
    }
}
