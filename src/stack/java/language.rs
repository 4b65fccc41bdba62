//! Java's grammar, and what steers its checkers.

use tree_sitter::Node;

use super::Java;
use crate::stack::checkers::Checker;
use crate::stack::language::{Language, name_of};

const CHECKERS: &[Checker] = &[
    Checker { names: "checkstyle checkstyle:check checkstyleMain", files: "checkstyle", keys: &[] },
    Checker { names: "pmd pmd:check pmdMain", files: "pmd ruleset.xml", keys: &[] },
    Checker { names: "spotbugs spotbugs:check spotbugsMain", files: "spotbugs", keys: &[] },
];

impl Language for Java {
    fn grammar(&self, extension: &str) -> Option<tree_sitter::Language> {
        Some(
            match extension {
                "java" => tree_sitter_java::LANGUAGE,
                _ => return None,
            }
            .into(),
        )
    }

    fn dependency_files(&self) -> &'static str {
        "pom.xml build.gradle"
    }

    fn checkers(&self) -> &'static [Checker] {
        CHECKERS
    }

    fn suppressions(&self) -> &'static [&'static str] {
        &["@SuppressWarnings", "@SuppressFBWarnings", "NOPMD", "CHECKSTYLE:OFF", "NOSONAR"]
    }

    fn test_name<'a>(&self, node: Node, text: &'a str) -> Option<&'a str> {
        let name = name_of(node, text).filter(|_| node.kind() == "method_declaration")?;
        let is_annotated = node
            .child(0)
            .is_some_and(|it| it.kind() == "modifiers" && text[it.byte_range()].contains("Test"));
        (is_annotated || name.starts_with("test")).then_some(name)
    }
}
