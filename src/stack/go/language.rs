//! Go's grammar, and what steers its checkers.

use tree_sitter::Node;

use super::Go;
use crate::stack::checkers::Checker;
use crate::stack::language::{Language, name_of};

const CHECKERS: &[Checker] = &[
    Checker { names: "golangci-lint", files: ".golangci.", keys: &[] },
    Checker { names: "staticcheck", files: "staticcheck.conf", keys: &[] },
    Checker { names: "revive", files: "revive.toml", keys: &[] },
];

impl Language for Go {
    fn grammar(&self, extension: &str) -> Option<tree_sitter::Language> {
        Some(
            match extension {
                "go" => tree_sitter_go::LANGUAGE,
                _ => return None,
            }
            .into(),
        )
    }

    fn dependency_files(&self) -> &'static str {
        "go.mod"
    }

    fn checkers(&self) -> &'static [Checker] {
        CHECKERS
    }

    fn suppressions(&self) -> &'static [&'static str] {
        &["nolint", "lint:ignore", "lint:file-ignore", "nosec", "revive:disable"]
    }

    fn is_comment(&self, node: Node, text: &str) -> bool {
        node.kind() == "comment" && !text[node.byte_range()].starts_with("//go:")
    }

    fn test_name<'a>(&self, node: Node, text: &'a str) -> Option<&'a str> {
        let is_test = |name: &&str| ["Test", "Example", "Fuzz"].iter().any(|start| name.starts_with(start));
        name_of(node, text).filter(|name| node.kind().ends_with("_declaration") && is_test(name))
    }
}
