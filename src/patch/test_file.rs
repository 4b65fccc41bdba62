//! The tests in one file, and the helpers through which they assert.

use std::collections::{BTreeMap, HashMap, HashSet};

use tree_sitter::Node;

use super::test_body::{Demand, Test, asserted};
use crate::shell::file_stem;
use crate::stack::among;
use crate::stack::language::{Source, nodes};

const HELPERS: &str = "function_definition function_declaration method_declaration function_item macro_definition \
    variable_declarator assignment const_item static_item var_spec";
const TABLES: &str =
    "array array_expression array_initializer dictionary list literal_value token_tree tuple";
/// How many helpers, each used by the one before, are followed.
const DEEPEST: usize = 3;

#[derive(Default)]
pub struct TestFile {
    pub tests: Vec<Test>,
    helpers: Vec<Test>,
    /// How much it tests: its tests and assertions or, where those cannot be found, its lines.
    pub size: usize,
    pub is_understood: bool,
}

impl TestFile {
    /// `lasting` are the functions that the patch's source keeps.
    pub fn of(path: &str, text: &str, is_source: bool, lasting: &HashSet<String>) -> Self {
        let lines = || text.lines().filter(|line| !line.trim().is_empty()).count();
        let Some(source) = Source::new(path, text) else { return Self { size: lines(), ..Self::default() } };
        let mut scopes: Vec<_> = source.inline_tests().into_iter().flat_map(|scope| scope.tests).collect();
        scopes.sort_by_key(|scope| scope.start);
        let is_for_tests = |node: Node| {
            let nearest = scopes[..scopes.partition_point(|it| it.start <= node.start_byte())].last();
            !is_source || nearest.is_some_and(|scope| scope.contains(&node.start_byte()))
        };

        // Tests inside a test are part of it.
        let (mut tests, mut bodies, mut covered) = (Vec::new(), HashSet::new(), 0);
        for (name, parts) in source.tests().filter(|(_, parts)| is_for_tests(parts[0])) {
            let end = parts.iter().map(Node::end_byte).max().unwrap_or_default();
            if end > covered {
                tests.push(Test::of(name, &parts, text, lasting));
                bodies.insert(parts[0].id());
                covered = end;
            }
        }
        for (item, code) in source.examples().into_iter().filter(|_| is_source) {
            let name = item.unwrap_or(file_stem(path));
            tests.extend(Source::new(path, &code).map(|it| Test::of(name, &[it.root()], &code, lasting)));
        }
        let (mut helpers, mut covered) = (Vec::new(), 0);
        for node in nodes(source.root()) {
            let is_test = bodies.contains(&node.id());
            if node.start_byte() >= covered
                && (is_test || (among(HELPERS, node.kind()) && is_for_tests(node)))
            {
                helpers.extend((!is_test).then(|| helper(node, text, lasting)).flatten());
                covered = node.end_byte();
            }
        }

        let size = match tests.len() + asserted(source.root(), text).count() {
            _ if is_source => {
                tests.iter().map(|it| 1 + it.demand.assertions).sum::<usize>() + text.matches(">>> ").count()
            }
            0 if !path.ends_with(".rs") => lines(),
            size => size,
        };
        let is_understood = !source.root().has_error() && (!tests.is_empty() || size == 0);
        Self { tests, helpers, size, is_understood }
    }
}

fn helper(node: Node, text: &str, lasting: &HashSet<String>) -> Option<Test> {
    let field = |names: [&str; 2]| names.into_iter().find_map(|name| node.child_by_field_name(name));
    let mut helper = Test::of(&text[field(["name", "left"])?.byte_range()], &[node], text, lasting);
    let value = field(["value", "right"]).filter(|value| !value.kind().contains("func"));
    if value.is_some_and(|value| text[value.byte_range()].starts_with("require(")) {
        return None;
    }
    let table = value.and_then(|value| nodes(value).find(|it| among(TABLES, it.kind())));
    let rows = |table: Node| table.named_children(&mut table.walk()).filter(|row| !row.is_extra()).count();
    helper.demand.rows = table.map_or(0, rows);
    Some(helper)
}

/// All their tests, each of which now also demands what the helpers that it names do. Those of its own file come first.
pub fn with_their_helpers(files: Vec<TestFile>) -> Vec<Test> {
    let mut known = HashMap::<(Option<usize>, &str), Demand>::new();
    let (tests, helpers): (Vec<_>, Vec<_>) = files.into_iter().map(|file| (file.tests, file.helpers)).unzip();
    for _ in 0..DEEPEST {
        let helpers = helpers.iter().enumerate().flat_map(|(file, all)| all.iter().map(move |it| (file, it)));
        let demands = helpers.flat_map(|(file, helper)| {
            let demand = total(helper, file, &known);
            [Some(file), None].map(|place| ((place, &*helper.name), demand.clone()))
        });
        known = demands.collect();
    }
    let tests =
        tests.into_iter().enumerate().flat_map(|(file, all)| all.into_iter().map(move |it| (file, it)));
    let with_helpers = |(file, mut test): (usize, Test)| {
        test.demand = total(&test, file, &known);
        test
    };
    tests.map(with_helpers).collect()
}

fn total(test: &Test, file: usize, known: &HashMap<(Option<usize>, &str), Demand>) -> Demand {
    let mut calls = BTreeMap::<&str, usize>::new();
    for (at, token) in test.tokens.iter().enumerate() {
        let is_called = test.tokens.get(at + 1).is_some_and(|next| next == "(" || next == "!");
        *calls.entry(token).or_default() += usize::from(is_called);
    }
    let mut demand = test.demand.clone();
    for (name, calls) in calls {
        if let Some(helper) = known.get(&(Some(file), name)).or(known.get(&(None, name))) {
            demand.add(name, helper, calls.max(1));
        }
    }
    demand
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demand(path: &str, text: &str) -> Demand {
        let mut tests = with_their_helpers(vec![TestFile::of(path, text, path == "lib.rs", &HashSet::new())]);
        assert_eq!(tests.len(), 1, "{text}");
        tests.remove(0).demand
    }

    #[test]
    fn a_test_that_a_macro_writes_is_not_taken_for_one_that_cannot_fail() {
        let file = TestFile::of("a.rs", "t!(first: \"a\" => \"A\");", false, &HashSet::new());
        assert_eq!(file.tests.iter().map(|test| test.uses_project).collect::<Vec<_>>(), [true]);
    }

    #[test]
    fn a_test_is_weakened_through_its_helpers_its_tables_and_its_marks() {
        let python = "ROWS = [(1, 2), (3, 4)]\ndef same(a, b): assert f(a) == b\ndef check(row): same(*row)\n\
            def test_a():\n    for row in ROWS: check(row)\n";
        let go = "package a\nvar rows = []int{1, 2}\nfunc same(t T, a int) { if f(a) != 2 { t.Fatal(a) } }\n\
            func TestA(t T) { for _, a := range rows { same(t, a) } }\n";
        let js = "describe('f', () => { const same = (a) => expect(f(a)).toBe(2); it('a', () => same(1)) })";
        let rust = "#[cfg(test)]\nmod tests {\nconst ROWS: &[u8] = &[1, 2];\n#[test]\nfn a() { for r in ROWS { assert_eq!(f(r), 2) } } }";
        let written = "macro_rules! t { ($t:ident, $a:expr) => { #[test] fn $t() { assert_eq!(f($a), 2) } } }\nt!(a, 1);";
        let example = "/// ```\n/// assert_eq!(f(), 2);\n/// ```\nfn f() {}\n";
        let imported = "const assert = require('assert')\nit('a', () => assert.equal(f(), 2))";
        let rows = [
            ("a.py", python, "==", "<=", true),
            ("a.py", python, ", (3, 4)", "", true),
            ("a.py", python, "(3, 4)", "(3, 5), (6, 7)", false),
            ("a.py", python, "ROWS: check(row)", "ROWS: assert f(row[0]) == row[1]", false),
            ("a.go", go, "f(a) != 2", "false", true),
            ("a.go", go, "{1, 2}", "{}", true),
            ("a.go", go, "same", "expectSame", false),
            ("a.js", js, "toBe(2)", "toBeDefined()", true),
            ("lib.rs", rust, "[1, 2]", "[]", true),
            ("lib.rs", rust, "#[test]", "#[test]\n#[should_panic]", true),
            ("lib.rs", rust, "f(r), 2", "f(r), f(r)", true),
            ("a.py", "ANN = {'a': 1, 'b': 2}\ndef test_a(): assert f() == ANN\n", ", 'b': 2", "", false),
            ("a.js", imported, "const assert = require('assert')", "import assert from 'assert'", false),
            ("a.rs", written, "assert_eq!(f($a), 2)", "f($a);", true),
            ("a.rs", written, "f($a)", "g($a)", false),
            ("lib.rs", example, "```\n/// a", "```no_run\n/// a", true),
            ("lib.rs", example, "```\n/// a", "```rust\n/// a", false),
        ];
        for (path, text, old, new, expected) in rows {
            let changed = demand(path, &text.replace(old, new));
            assert_eq!(changed.is_weaker_than(&demand(path, text)), expected, "{path}: {new}");
        }
    }
}
