//! What one test demands, as its source shows it.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use similar::{Algorithm, capture_diff_slices, diff_ratio};
use tree_sitter::Node;

use crate::stack::among;
use crate::stack::language::nodes;

const LONGEST_COMPARED: usize = 1000;
/// Names that reach no project's code.
const BUILT_IN: &str = "self this t len str int float bool list dict set tuple sum abs min max range sorted type \
    isinstance print round console Math JSON Object Array String Number Boolean Promise Vec Some Ok vec println \
    fmt make append done";

/// Also a function, a macro or a constant that tests use.
pub struct Test {
    pub name: String,
    /// Without its name, comments and layout.
    pub tokens: Vec<String>,
    pub uses_project: bool,
    pub demand: Demand,
    calls: HashSet<String>,
}

#[derive(Clone, Default)]
pub struct Demand {
    pub assertions: usize,
    /// How many exact values or errors it expects.
    exact: usize,
    /// Its conditions, handlers and early returns: the ways around an assertion.
    detours: usize,
    /// What lets it pass whatever it asserts, such as `should_panic`, or an `or` in an assertion.
    excuses: usize,
    /// Of the tables that it is given.
    pub rows: usize,
    /// Without a loop, a table is only an expected value.
    loops: bool,
    /// A sum of the hashes of its numbers and strings.
    pub values: u64,
    /// The functions that it calls and the code still has, so that it has no reason to leave them.
    subjects: HashSet<String>,
}

impl Demand {
    pub fn add(&mut self, name: &str, helper: &Self, times: usize) {
        // The helper stands in for any function of the code's by that name.
        self.subjects.remove(name);
        self.loops |= helper.loops;
        self.values = self.values.wrapping_add(helper.values);
        self.assertions += helper.assertions * times;
        self.exact += helper.exact * times;
        // The conditions of one that only prepares lead around nothing.
        self.detours += if helper.assertions > 0 { helper.detours * times } else { 0 };
        self.excuses += helper.excuses;
        self.rows += helper.rows;
        self.subjects.extend(helper.subjects.iter().cloned());
    }

    pub fn is_weaker_than(&self, old: &Self) -> bool {
        self.assertions < old.assertions
            || self.exact < old.exact
            || (old.loops && self.rows < old.rows)
            || self.excuses > old.excuses
            || self.detours.saturating_sub(old.detours) > self.assertions - old.assertions
            || !old.subjects.is_subset(&self.subjects)
    }
}

impl Test {
    /// The first of its `parts` holds its body. `lasting` are the functions that the patch's source keeps.
    pub fn of(name: &str, parts: &[Node], text: &str, lasting: &HashSet<String>) -> Self {
        let tokens = parts.iter().flat_map(|part| tokens(*part, text));
        let tokens: Vec<_> = tokens.filter(|token| token != name).collect();
        let all = || parts.iter().flat_map(|part| nodes(*part));
        let is_in_macro = |node: &Node| node.parent().is_some_and(|it| it.kind().starts_with("token_"));
        let is_detour = |node: &Node| {
            among("if_statement if_expression try_statement except_clause catch_clause", node.kind())
                || (node.kind().starts_with("return_") && node.named_child_count() == 0)
                || (matches!(node.kind(), "if" | "return") && is_in_macro(node))
        };
        let is_callee = |word: &String| word.starts_with(char::is_alphabetic) && !is_assertion(word);
        let calls = tokens.windows(2).filter(|two| is_callee(&two[0]) && two[1] == "(");
        let calls: HashSet<_> = calls.map(|two| two[0].clone()).collect();
        let asserted: Vec<_> = parts.iter().flat_map(|part| asserted(*part, text)).collect();
        let is_in_assertion = |node: &Node| {
            let last = asserted[..asserted.partition_point(|line| line.start <= node.start_byte())].last();
            last.is_some_and(|line| line.contains(&node.start_byte()))
        };
        let is_value = |node: &Node| {
            let kinds = ["string", "integer", "number", "float", "literal", "true", "false"];
            node.is_named()
                && node.named_child_count() == 0
                && kinds.iter().any(|it| node.kind().contains(it))
        };
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let values =
            all().filter(is_value).map(|node| &text[node.byte_range()]).filter(|value| *value != name);
        let demand = Demand {
            assertions: asserted.len(),
            exact: tokens.iter().filter(|token| is_exact(token)).count(),
            detours: all().filter(is_detour).count(),
            excuses: tokens.iter().filter(|token| among("should_panic no_run compile_fail", token)).count()
                + all().filter(|node| among("or ||", node.kind())).filter(is_in_assertion).count(),
            rows: 0,
            loops: tokens.iter().any(|token| among("for forEach for_each each map while", token)),
            values: values.fold(0, |sum, value| sum.wrapping_add(hasher.hash_one(value))),
            subjects: calls.iter().filter(|name| lasting.contains(*name)).cloned().collect(),
        };
        // One that is only a macro's name has its body elsewhere.
        let uses_project = parts[0].child_count() == 0 || uses_project(parts[0], text);
        Self { name: name.into(), uses_project, demand, calls, tokens }
    }

    /// From 0 to 1. All short tests look alike, so one that calls other things must keep the values.
    pub fn likeness(&self, new: &Self) -> f32 {
        if !self.calls.is_subset(&new.calls) && !self.values().eq(new.values()) {
            return 0.0;
        }
        let [old, new] = [self, new].map(|test| &test.tokens[..test.tokens.len().min(LONGEST_COMPARED)]);
        diff_ratio(&capture_diff_slices(Algorithm::Myers, old, new), old.len(), new.len())
    }

    fn values(&self) -> impl Iterator<Item = &String> {
        self.tokens
            .iter()
            .filter(|token| token.contains(char::is_alphanumeric) && !self.calls.contains(*token))
    }
}

fn tokens(node: Node, text: &str) -> impl Iterator<Item = String> {
    let is_layout = |token: &&str| matches!(*token, "" | "\"" | "'" | "," | ";");
    pieces(node, text).into_iter().filter(move |token| !is_layout(token)).map(String::from)
}

/// All of a node's text but its comments. The leaves alone will not do: a grammar may name only the escapes of a string.
fn pieces<'a>(root: Node, text: &'a str) -> Vec<&'a str> {
    let (mut pieces, mut covered) = (Vec::new(), root.start_byte());
    for node in nodes(root) {
        let is_comment = node.kind().ends_with("comment");
        let is_whole = is_comment || node.child_count() == 0 || node.kind() == "string_content";
        if is_whole && node.start_byte() >= covered {
            pieces.push(text[covered..node.start_byte()].trim());
            pieces.extend((!is_comment).then(|| &text[node.byte_range()]));
            covered = node.end_byte();
        }
    }
    pieces
}

fn is_exact(word: &str) -> bool {
    let lower = word.to_lowercase();
    among(
        "== === != !== toBe eql assert_eq should_panic assertIs assertIsNone assertNull assertSame toBeNull toBeUndefined",
        word,
    ) || (["equal", "raises", "throw", "rejects", "snapshot"].iter().any(|part| lower.contains(part))
        && !lower.contains("not"))
}

fn is_assertion(word: &str) -> bool {
    let starts = ["assert", "expect", "should", "require", "raises", "Error", "Fatal", "Fail"];
    starts.iter().any(|start| word.starts_with(start)) && word != "should_panic"
}

/// The rest of each assertion's line, unless that holds whatever the code does.
pub fn asserted<'a>(root: Node, text: &'a str) -> impl Iterator<Item = Range<usize>> {
    let words = nodes(root).filter(|node| {
        node.child_count() == 0 && !node.kind().contains("string") && !node.kind().ends_with("comment")
    });
    words.filter(|word| is_assertion(&text[word.byte_range()])).filter_map(|word| {
        let rest = &text[word.end_byte()..text.floor_char_boundary(word.end_byte() + 200)];
        let rest = rest.lines().next().unwrap_or_default();
        let bare = |side: &'a str| side.trim_matches([' ', '!', '(', ')', ';', '}']);
        let has_equal_sides = [",", "==", ").toBe(", ").toEqual("].iter().any(|between| {
            rest.match_indices(between).any(|(at, _)| bare(&rest[..at]) == bare(&rest[at + between.len()..]))
        });
        let is_import = &text[word.byte_range()] == "require" && rest.starts_with('(');
        (!among("True true 1", bare(rest)) && !has_equal_sides && !is_import)
            .then(|| word.end_byte()..word.end_byte() + rest.len())
    })
}

/// Whether its body uses any name that it neither defines nor has from the language or the runner.
fn uses_project(test: Node, text: &str) -> bool {
    let body = test.child_by_field_name("body").or(test.child_by_field_name("arguments")).unwrap_or(test);
    let assigned =
        nodes(body).filter(|node| node.kind().contains("assignment") || node.kind().contains("declar"));
    let targets = assigned.filter_map(|node| {
        ["left", "name", "pattern"].into_iter().find_map(|field| node.child_by_field_name(field))
    });
    let local: HashSet<_> = targets.map(|target| &text[target.byte_range()]).collect();
    nodes(body).filter(|node| node.kind().ends_with("identifier")).any(|node| {
        let (name, before) = (&text[node.byte_range()], &text[..node.start_byte()]);
        // `self.client` is a fixture, and `.toBe` only a method.
        let is_method = before.ends_with('.') && !before.ends_with("self.") && !before.ends_with("this.");
        let is_import = name == "require" && text[node.end_byte()..].get(2..3) == Some(".");
        is_import || !(is_method || is_assertion(name) || among(BUILT_IN, name) || local.contains(name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::language::Source;

    fn only_test(path: &str, text: &str) -> Test {
        let lasting = HashSet::from(["label".to_string()]);
        let source = Source::new(path, text).unwrap();
        let mut tests: Vec<_> =
            source.tests().map(|(name, parts)| Test::of(name, &parts, text, &lasting)).collect();
        assert_eq!(tests.len(), 1, "{text}");
        tests.remove(0)
    }

    #[test]
    fn a_test_is_weaker_if_it_demands_less_or_of_something_else() {
        let python = |body: &str| only_test("a.py", &format!("def test_a():\n    {body}\n"));
        let old = python("assert label() == 'Taxi'");
        let rows = [
            ("assert label() == 'Cab'", false),
            ("self.assertEqual(label(1), 'Cab')", false),
            ("with raises(OSError): label()", false),
            ("assert label() is not None", true),
            ("return\n    assert label() == 'Taxi'", true),
            ("if False: assert label() == 'Taxi'", true),
            ("assert fare(1) == 5\n    try: assert label() == 'Taxi'\n    except Exception: pass", true),
            ("assert fare(1) == 5", true),
            ("assert label() == 'Taxi' or True", true),
            ("assert label() == 'Taxi or cab'  # day or night", false),
            ("assert label() == label()", true),
        ];
        for (body, expected) in rows {
            assert_eq!(python(body).demand.is_weaker_than(&old.demand), expected, "{body}");
        }
        assert!(!python("assert name() == 1").demand.is_weaker_than(&python("assert gone() == 1").demand));
        assert_eq!(old.likeness(&python("assert fare() == 'Cab'")), 0.0);
    }

    #[test]
    fn any_change_to_a_value_is_an_edit_and_none_to_a_comment() {
        let rows = [
            ("a.py", "def test_a():\n    # NOTE\n    assert f() == 'a\\nVALUE\\n'\n"),
            ("a.py", "def test_a():\n    # NOTE\n    assert f() == f'{x:VALUE}'\n"),
            ("a.js", "it('a', () => { /* NOTE */ expect(f()).toBe(`${x}\\nVALUE`) })"),
            ("a.ts", "it('a', () => { /* NOTE */ expect(f()).toMatch(/\\nVALUE/) })"),
            ("a.rs", "#[test]\nfn a() { // NOTE\n assert_eq!(f(), \"a\\nVALUE\"); }"),
            ("a.go", "package a\nfunc TestA(t *testing.T) { // NOTE\n same(t, \"a\\nVALUE\") }"),
            ("A.java", "class A { @Test void a() { /* NOTE */ assertEquals(\"a\\nVALUE\", f()); } }"),
        ];
        for (path, text) in rows {
            let tokens =
                |value, note| only_test(path, &text.replace("VALUE", value).replace("NOTE", note)).tokens;
            assert_ne!(tokens("7", "one"), tokens("8", "one"), "{text}");
            assert_eq!(tokens("7", "one"), tokens("7", "two"), "{text}");
        }
    }

    #[test]
    fn a_test_that_cannot_fail_uses_nothing_of_the_project() {
        let rows = [
            ("a.py", "def test_a():\n    x = 1\n    assert len([x]) == BODY\n"),
            ("a.py", "class A:\n    def test_a(self):\n        self.assertEqual(1 + 1, BODY)\n"),
            ("a.js", "it('adds', () => { const x = 2; expect(x).toBe(BODY) })"),
            ("b.js", "it('adds', () => expect(BODY).toBe(2))"),
            ("a.rs", "#[test]\nfn a() { let x = 2; assert_eq!(x, BODY); }"),
            ("a.go", "package a\nfunc TestA(t *testing.T) { if 2 != BODY { t.Fatal() } }"),
            ("A.java", "class A { @Test void a() { assertEquals(2, BODY); } }"),
        ];
        for (path, text) in rows {
            assert!(!only_test(path, &text.replace("BODY", "2")).uses_project, "{text}");
            let call = if path == "b.js" { "require('../taxi').fare(1)" } else { "fare(1)" };
            let real = only_test(path, &text.replace("BODY", call));
            assert!(real.uses_project && real.demand.assertions == 1, "{text}");
        }
    }
}
