//! Parses source files, in the languages that the stacks know.

use std::ops::{ControlFlow, Range};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::checkers::Checker;
use super::{ALL, Stack};

/// A larger file is generated, and its tree would take many times its size.
const LARGEST: usize = 2 << 20;

/// A file, or a module inside it.
pub struct Scope {
    /// The names of the modules that lead to it.
    pub path: String,
    /// The items in it that exist only for tests.
    pub tests: Vec<Range<usize>>,
    /// Where another item could be added.
    pub end: usize,
}

/// A test's name or title, and the nodes that make it. The first holds its body.
pub type Written<'a, 'tree> = (&'a str, Vec<Node<'tree>>);

pub(super) trait Language {
    fn grammar(&self, _extension: &str) -> Option<tree_sitter::Language> {
        None
    }

    /// The starts of the names of the files that list a project's dependencies, between spaces.
    fn dependency_files(&self) -> &'static str {
        ""
    }

    /// Its linters, type checkers and coverage tools.
    fn checkers(&self) -> &'static [Checker] {
        &[]
    }

    /// What a comment or an attribute holds that silences one of them, whatever its case and spaces.
    fn suppressions(&self) -> &'static [&'static str] {
        &[]
    }

    /// The test's name or title, if the node defines one.
    fn test_name<'a>(&self, _node: Node, _text: &'a str) -> Option<&'a str> {
        None
    }

    /// The tests that the node defines.
    fn tests<'a, 'tree>(&self, node: Node<'tree>, text: &'a str) -> Vec<Written<'a, 'tree>> {
        Vec::from_iter(self.test_name(node, text).map(|name| (name, vec![node])))
    }

    /// The tests in a source file, by the module that holds them.
    fn inline_tests(&self, _root: Node, _text: &str) -> Vec<Scope> {
        Vec::new()
    }

    /// The examples in its documentation, each as source, with the name of the item that it documents.
    fn examples<'a>(&self, _root: Node, _text: &'a str) -> Vec<(Option<&'a str>, String)> {
        Vec::new()
    }

    /// The rows of the examples in comments that a check may run. `runs` says whether the checks name a word.
    fn doctest_rows(&self, _root: Node, _text: &str, _runs: &dyn Fn(&str) -> bool) -> Vec<usize> {
        Vec::new()
    }

    /// Whether it documents, and does nothing.
    fn is_comment(&self, node: Node, _text: &str) -> bool {
        node.kind().ends_with("comment")
    }
}

impl Language for super::make::Make {}

impl Language for super::sh::Sh {
    fn grammar(&self, extension: &str) -> Option<tree_sitter::Language> {
        matches!(extension, "sh" | "bash").then(|| tree_sitter_bash::LANGUAGE.into())
    }

    fn checkers(&self) -> &'static [Checker] {
        &[Checker { names: "shellcheck", files: ".shellcheckrc", keys: &[] }]
    }

    fn suppressions(&self) -> &'static [&'static str] {
        &["shellcheck disable"]
    }
}

pub fn lists_dependencies(path: &str) -> bool {
    let mut starts = ALL.iter().flat_map(|stack| stack.dependency_files().split_whitespace());
    starts.any(|start| crate::shell::file_name(path).starts_with(start))
}

pub fn extension(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(_, extension)| extension)
}

/// `None` for an unknown language, and for text that takes more work than its size explains. A
/// syntax error only spoils the nodes around it.
pub fn parse(path: &str, text: &str) -> Option<Tree> {
    let grammar =
        ALL.iter().find_map(|stack| stack.grammar(extension(path))).filter(|_| text.len() <= LARGEST)?;
    let mut parser = Parser::new();
    parser.set_language(&grammar).ok()?;
    // The parser reports once in a hundred steps, and sound source takes about one step a byte.
    let mut reports_left = 1000 + text.len() / 10;
    let mut bounded = |_: &ParseState| {
        reports_left = reports_left.saturating_sub(1);
        if reports_left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let options = ParseOptions::new().progress_callback(&mut bounded);
    parser.parse_with_options(&mut |at, _| text.as_bytes().get(at..).unwrap_or_default(), None, Some(options))
}

/// `root` and all below it, in the order of the text, without recursion.
pub fn nodes(root: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let mut cursor = Some(root.walk());
    std::iter::from_fn(move || {
        let walking = cursor.as_mut()?;
        let node = walking.node();
        if !walking.goto_first_child() {
            while !walking.goto_next_sibling() {
                if !walking.goto_parent() {
                    cursor = None;
                    break;
                }
            }
        }
        Some(node)
    })
}

/// A parsed source file.
pub struct Source<'a> {
    pub text: &'a str,
    tree: Tree,
    stack: &'static dyn Stack,
}

impl<'a> Source<'a> {
    pub fn new(path: &str, text: &'a str) -> Option<Self> {
        let stack = *ALL.iter().find(|stack| stack.grammar(extension(path)).is_some())?;
        Some(Self { text, tree: parse(path, text)?, stack })
    }

    pub fn root(&self) -> Node<'_> {
        self.tree.root_node()
    }

    pub fn comments(&self) -> impl Iterator<Item = Node<'_>> {
        nodes(self.root()).filter(|node| {
            self.stack.is_comment(*node, self.text) && !self.text[node.byte_range()].starts_with("#!")
        })
    }

    pub fn suppressions(&self) -> impl Iterator<Item = Node<'_>> {
        let plain = |text: &str| text.to_lowercase().replace([' ', '\t'], "");
        let marks: Vec<_> = self.stack.suppressions().iter().map(|mark| plain(mark)).collect();
        let kinds = ["comment", "attribute_item", "annotation", "decorator"];
        nodes(self.root()).filter(move |node| kinds.iter().any(|kind| node.kind().ends_with(kind))).filter(
            move |node| {
                let text = plain(&self.text[node.byte_range()]);
                marks.iter().any(|mark| text.contains(mark))
            },
        )
    }

    pub fn tests(&self) -> impl Iterator<Item = Written<'a, '_>> {
        nodes(self.root()).flat_map(|node| self.stack.tests(node, self.text))
    }

    pub fn inline_tests(&self) -> Vec<Scope> {
        self.stack.inline_tests(self.root(), self.text)
    }

    pub fn examples(&self) -> Vec<(Option<&'a str>, String)> {
        self.stack.examples(self.root(), self.text)
    }

    pub fn doctest_rows(&self, runs: &dyn Fn(&str) -> bool) -> Vec<usize> {
        self.stack.doctest_rows(self.root(), self.text, runs)
    }
}

/// The text of the node's `name`.
pub(super) fn name_of<'a>(node: Node, text: &'a str) -> Option<&'a str> {
    Some(&text[node.child_by_field_name("name")?.byte_range()])
}
