//! Parses source files, in the languages that the stacks know.

use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::ALL;

/// A larger file is generated, and its tree would take many times its size.
const LARGEST: usize = 2 << 20;

pub(super) trait Language {
    fn grammar(&self, _extension: &str) -> Option<tree_sitter::Language> {
        None
    }
}

impl Language for super::make::Make {}

impl Language for super::sh::Sh {
    fn grammar(&self, extension: &str) -> Option<tree_sitter::Language> {
        matches!(extension, "sh" | "bash").then(|| tree_sitter_bash::LANGUAGE.into())
    }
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
