//! Rust's grammar, and what steers its checkers.

use tree_sitter::Node;

use super::Rust;
use crate::stack::among;
use crate::stack::checkers::Checker;
use crate::stack::language::{Language, Scope, Written, name_of, nodes};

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

    fn tests<'a, 'tree>(&self, node: Node<'tree>, text: &'a str) -> Vec<Written<'a, 'tree>> {
        let Some(name) = self.test_name(node, text) else {
            return written_by_macro(node, text).unwrap_or_default();
        };
        vec![(name, [node].into_iter().chain(attributes(node)).collect())]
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

    fn examples<'a>(&self, root: Node, text: &'a str) -> Vec<(Option<&'a str>, String)> {
        let named = nodes(root).filter_map(|node| Some((node.start_position().row, name_of(node, text)?)));
        let mut named = named.peekable();
        let is_compiled = |fence: &str| {
            let mut marks = fence.split(['`', ',', ' ']).filter(|mark| !mark.is_empty());
            marks.all(|mark| {
                among("rust should_panic no_run compile_fail", mark) || mark.starts_with("edition")
            })
        };
        let examples = fenced(text).into_iter().filter(|block| is_compiled(block.lines[0])).map(|block| {
            while named.next_if(|(row, _)| *row < block.row).is_some() {}
            let item = named.peek().map(|(_, name)| *name).filter(|_| !block.is_of_module);
            let lines = block.lines.iter().filter(|line| !line.starts_with("```"));
            let code: Vec<_> = lines.map(|line| line.strip_prefix("# ").unwrap_or(line)).collect();
            let marks = block.lines[0].trim_start_matches('`');
            (item, format!("#[example({marks})]\nconst _: () = {{\n{}\n}};", code.join("\n")))
        });
        examples.collect()
    }

    fn doctest_rows(&self, _: Node, text: &str, runs: &dyn Fn(&str) -> bool) -> Vec<usize> {
        let blocks = fenced(text).into_iter().filter(|_| runs("cargo") && runs("test"));
        blocks.flat_map(|block| block.row..block.row + block.lines.len()).collect()
    }
}

/// A block of code in a documentation comment, with its fences.
struct Fenced<'a> {
    row: usize,
    is_of_module: bool,
    lines: Vec<&'a str>,
}

fn fenced(text: &str) -> Vec<Fenced<'_>> {
    let (mut blocks, mut is_open) = (Vec::<Fenced>::new(), false);
    for (row, line) in text.lines().map(str::trim_start).enumerate() {
        let documentation = line.strip_prefix("///").or(line.strip_prefix("//!")).map(str::trim_start);
        let is_fence = documentation.is_some_and(|line| line.starts_with("```"));
        if is_fence && !is_open {
            blocks.push(Fenced { row, is_of_module: line.starts_with("//!"), lines: Vec::new() });
        }
        if let Some(block) = blocks.last_mut().filter(|_| is_open || is_fence) {
            block.lines.extend(documentation);
        }
        is_open = documentation.is_some() && is_open != is_fence;
    }
    blocks
}

/// The attributes and comments before an item, the nearest first.
fn attributes(item: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let before = std::iter::successors(item.prev_named_sibling(), Node::prev_named_sibling);
    // Each step back costs as much as all the comments before it.
    before.take(200).take_while(is_attached)
}

/// A macro in an item's place that is given a name first, as `case!(empty, "", 0)` is, or rows that each begin
/// with a name and the same mark, as `empty => 0, one => 1` do.
fn written_by_macro<'a, 'tree>(node: Node<'tree>, text: &'a str) -> Option<Vec<Written<'a, 'tree>>> {
    let (called, given) = (node.child_by_field_name("macro")?, node.named_child(1)?);
    let mut around = std::iter::successors(node.parent(), Node::parent);
    around
        .find(|it| it.kind() != "expression_statement")
        .filter(|it| among("source_file declaration_list", it.kind()))?;
    let tokens: Vec<_> = given.children(&mut given.walk()).collect();
    let inside = tokens.get(1..tokens.len().checked_sub(1)?)?;
    let rows = inside.split(|token| matches!(token.kind(), "," | ";")).filter(|row| !row.is_empty());
    let mut marks =
        rows.clone().map(|row| row.get(1).filter(|_| row[0].kind() == "identifier").map(Node::kind));
    let are_named = marks.next().flatten().is_some_and(|first| marks.all(|mark| mark == Some(first)));
    let rows = if are_named { rows.collect() } else { vec![inside] };
    let test = |row: &[Node<'tree>]| {
        let (name, rest) = row.split_first().filter(|(name, _)| name.kind() == "identifier")?;
        Some((&text[name.byte_range()], [&[called], rest].concat()))
    };
    rows.into_iter().map(test).collect()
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
