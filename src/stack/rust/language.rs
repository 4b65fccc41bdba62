//! Rust's grammar, and what steers its checkers.

use tree_sitter::Node;

use super::Rust;
use crate::stack::checkers::Checker;
use crate::stack::language::{Language, Scope, name_of};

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

    fn inline_tests(&self, root: Node, text: &str) -> Vec<Scope> {
        let (mut scopes, mut unread) = (Vec::new(), vec![(String::new(), root, text.len())]);
        while let Some((path, module, end)) = unread.pop() {
            let mut tests = Vec::new();
            for item in module.named_children(&mut module.walk()).filter(|item| !is_attached(item)) {
                let (name, is_module) = (name_of(item, text).unwrap_or_default(), item.kind() == "mod_item");
                let body = item.child_by_field_name("body").filter(|_| is_module);
                let is_for_tests = (is_module && name == "tests")
                    || attributes(item).any(|it| needs_test_build(&text[it.byte_range()]));
                // `mod tests;` goes with its file, which is judged by itself.
                if (is_for_tests && (body.is_some() || !is_module)) || self.test_name(item, text).is_some() {
                    tests.push(attributes(item).last().unwrap_or(item).start_byte()..item.end_byte());
                } else if let Some(body) = body.filter(|it| !it.has_error() && path.len() < 1000) {
                    unread.push((format!("{path}::{name}"), body, body.end_byte() - 1));
                }
            }
            scopes.push(Scope { path, tests, end });
        }
        scopes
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
    before.take_while(is_attached)
}

fn is_attached(node: &Node) -> bool {
    node.kind() == "attribute_item" || node.kind().ends_with("comment")
}

/// `#[cfg(test)]`, `#[cfg(all(unix, test))]`
fn needs_test_build(attribute: &str) -> bool {
    let attribute = attribute.replace(' ', "");
    let all = attribute.strip_prefix("#[cfg(all(").and_then(|rest| rest.strip_suffix("))]"));
    attribute.starts_with("#[cfg(test)]") || all.is_some_and(|all| all.split(',').any(|it| it == "test"))
}

/// `#[test]`, `#[tokio::test(flavor = "multi_thread")]`, `#[rstest]`
fn marks_a_test(attribute: &str) -> bool {
    attribute.starts_with("#[")
        && attribute.split(['(', ']']).next().is_some_and(|path| path.ends_with("test"))
}
