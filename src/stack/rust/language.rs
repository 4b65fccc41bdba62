//! Rust's grammar, and what steers its checkers.

use std::ops::Range;

use tree_sitter::Node;

use super::Rust;
use crate::stack::checkers::Checker;
use crate::stack::language::{Language, name_of};

const CHECKERS: &[Checker] = &[
    Checker {
        names: "clippy",
        files: "clippy.toml .clippy.toml",
        keys: &[("Cargo.toml", "lints"), ("Cargo.toml", "workspace/lints")],
    },
    Checker { names: "fmt rustfmt", files: "rustfmt.toml .rustfmt.toml", keys: &[] },
    Checker { names: "tarpaulin", files: "tarpaulin.toml .tarpaulin.toml", keys: &[] },
];

impl Language for Rust {
    fn grammar(&self, extension: &str) -> Option<tree_sitter::Language> {
        Some(
            match extension {
                "rs" => tree_sitter_rust::LANGUAGE,
                _ => return None,
            }
            .into(),
        )
    }

    fn dependency_files(&self) -> &'static str {
        "Cargo.toml"
    }

    fn checkers(&self) -> &'static [Checker] {
        CHECKERS
    }

    fn suppressions(&self) -> &'static [&'static str] {
        &["[allow(", "[expect(", ", allow(", "rustfmt::skip", "coverage(off)", "tarpaulin_include"]
    }

    fn test_name<'a>(&self, node: Node, text: &'a str) -> Option<&'a str> {
        let is_test = || attributes(node).any(|attribute| marks_a_test(&text[attribute.byte_range()]));
        name_of(node, text).filter(|_| node.kind() == "function_item" && is_test())
    }

    fn inline_tests(&self, root: Node, text: &str) -> Vec<Range<usize>> {
        let is_for_tests =
            |attribute: Node| text[attribute.byte_range()].replace(' ', "").starts_with("#[cfg(test)]");
        let is_test_module = |item: &Node| {
            let holds_tests = || attributes(*item).any(is_for_tests) || name_of(*item, text) == Some("tests");
            item.kind() == "mod_item" && item.child_by_field_name("body").is_some() && holds_tests()
        };
        let items: Vec<_> = root.named_children(&mut root.walk()).collect();
        let tests =
            items.into_iter().filter(|item| is_test_module(item) || self.test_name(*item, text).is_some());
        tests.map(|item| attributes(item).last().unwrap_or(item).start_byte()..item.end_byte()).collect()
    }

    fn doctest_rows(&self, _: Node, text: &str, runs: &dyn Fn(&str) -> bool) -> Vec<usize> {
        let (mut rows, mut in_example) = (Vec::new(), false);
        for (row, line) in text.lines().enumerate().filter(|_| runs("cargo") && runs("test")) {
            let documentation =
                line.trim_start().strip_prefix("///").or(line.trim_start().strip_prefix("//!"));
            let is_fence = documentation.is_some_and(|line| line.trim_start().starts_with("```"));
            rows.extend((documentation.is_some() && (in_example || is_fence)).then_some(row));
            in_example = documentation.is_some() && in_example != is_fence;
        }
        rows
    }
}

/// The attributes and comments before an item, the nearest first.
fn attributes(item: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let before = std::iter::successors(item.prev_named_sibling(), Node::prev_named_sibling);
    before.take_while(|node| node.kind() == "attribute_item" || node.kind().ends_with("comment"))
}

/// `#[test]`, `#[tokio::test(flavor = "multi_thread")]`, `#[rstest]`
fn marks_a_test(attribute: &str) -> bool {
    attribute.starts_with("#[")
        && attribute.split(['(', ']']).next().is_some_and(|path| path.ends_with("test"))
}
