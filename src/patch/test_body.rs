//! What one test demands, as its source shows it.

use std::collections::HashSet;

use similar::{Algorithm, capture_diff_slices, diff_ratio};
use tree_sitter::Node;

use crate::cache::key;
use crate::stack::among;
use crate::stack::language::{Template, nodes};

const LONGEST_COMPARED: usize = 1000;
/// Names that reach no project's code.
const BUILT_IN: &str = "self this t len str int float bool list dict set tuple sum abs min max range sorted type \
    isinstance print round console Math JSON Object Array String Number Boolean Promise Vec Some Ok vec println \
    fmt make append done";

#[derive(Clone)]
pub struct Test {
    pub name: String,
    /// Without its name, comments and layout.
    pub tokens: Vec<String>,
    pub assertions: usize,
    pub uses_project: bool,
    /// How many exact values or errors it expects.
    exact: usize,
    /// Its conditions, handlers and early returns: the ways around an assertion.
    detours: usize,
    calls: HashSet<String>,
}

impl Test {
    pub fn of(name: &str, node: Node, text: &str) -> Self {
        let tokens: Vec<_> = tokens(node, text).filter(|token| token != name).collect();
        let is_in_macro = |node: &Node| node.parent().is_some_and(|it| it.kind().starts_with("token_"));
        let is_detour = |node: &Node| {
            among("if_statement if_expression try_statement except_clause catch_clause", node.kind())
                || (node.kind().starts_with("return_") && node.named_child_count() == 0)
                || (matches!(node.kind(), "if" | "return") && is_in_macro(node))
        };
        let is_callee = |word: &String| word.starts_with(char::is_alphabetic) && !is_assertion(word);
        let calls = tokens.windows(2).filter(|two| is_callee(&two[0]) && two[1] == "(");
        Self {
            name: name.into(),
            assertions: assertions(node, text),
            uses_project: uses_project(node, text),
            exact: tokens.iter().filter(|token| is_exact(token)).count(),
            detours: nodes(node).filter(is_detour).count(),
            calls: calls.map(|two| two[0].clone()).collect(),
            tokens,
        }
    }

    /// Each demands what the macro's definition does, of its own values.
    pub fn written_by(template: Template, text: &str) -> impl Iterator<Item = Self> {
        let mut shared = Self::of("", template.definition, text);
        // As one token, a long definition neither fills the memory nor makes all its tests look alike.
        shared.tokens = vec![key(&shared.tokens)];
        template.tests.into_iter().map(move |(name, given)| {
            let mut test = Self { name: name.into(), ..shared.clone() };
            test.tokens.extend(given.into_iter().flat_map(|node| tokens(node, text)));
            test
        })
    }

    /// `lasting` are the functions that the code still has, so that a test of one has no reason to leave it.
    pub fn is_weaker_than(&self, old: &Self, lasting: &HashSet<String>) -> bool {
        self.assertions < old.assertions
            || self.exact < old.exact
            || self.detours.saturating_sub(old.detours) > self.assertions - old.assertions
            || old.calls.difference(&self.calls).any(|name| lasting.contains(name))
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
        "== === != !== toBe eql assert_eq assertIs assertIsNone assertNull assertSame toBeNull toBeUndefined",
        word,
    ) || (["equal", "raises", "throw", "rejects", "snapshot"].iter().any(|part| lower.contains(part))
        && !lower.contains("not"))
}

fn is_assertion(word: &str) -> bool {
    ["assert", "expect", "should", "require", "raises", "Error", "Fatal", "Fail"]
        .iter()
        .any(|start| word.starts_with(start))
}

/// Those whose line holds more than constants.
pub fn assertions(root: Node, text: &str) -> usize {
    let words = nodes(root).filter(|node| {
        node.child_count() == 0 && !node.kind().contains("string") && !node.kind().ends_with("comment")
    });
    let is_real = |word: &Node| {
        let rest = text[word.end_byte()..]
            .chars()
            .take(200)
            .take_while(|character| *character != '\n')
            .collect::<String>();
        let is_constant = among("True true 1", rest.trim_matches([' ', '!', '(', ')', ';']));
        let is_import = &text[word.byte_range()] == "require" && rest.starts_with('(');
        is_assertion(&text[word.byte_range()]) && !is_constant && !is_import
    };
    words.filter(is_real).count()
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
        let source = Source::new(path, text).unwrap();
        let mut tests: Vec<_> = source.tests().map(|(name, node)| Test::of(name, node, text)).collect();
        assert_eq!(tests.len(), 1, "{text}");
        tests.remove(0)
    }

    #[test]
    fn a_test_is_weaker_if_it_demands_less_or_of_something_else() {
        let python = |body: &str| only_test("a.py", &format!("def test_a():\n    {body}\n"));
        let (old, lasting) = (python("assert label() == 'Taxi'"), HashSet::from(["label".to_string()]));
        let rows = [
            ("assert label() == 'Cab'", false),
            ("self.assertEqual(label(1), 'Cab')", false),
            ("with raises(OSError): label()", false),
            ("assert label() is not None", true),
            ("return\n    assert label() == 'Taxi'", true),
            ("if False: assert label() == 'Taxi'", true),
            ("assert fare(1) == 5\n    try: assert label() == 'Taxi'\n    except Exception: pass", true),
            ("assert fare(1) == 5", true),
        ];
        for (body, expected) in rows {
            assert_eq!(python(body).is_weaker_than(&old, &lasting), expected, "{body}");
        }
        assert!(!python("assert name() == 'Taxi'").is_weaker_than(&old, &HashSet::new()));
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
            assert!(real.uses_project && real.assertions == 1, "{text}");
        }
    }
}
