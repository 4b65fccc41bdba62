//! Java's grammar, and what steers its checkers.

use super::Java;
use crate::stack::language::Language;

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
}
