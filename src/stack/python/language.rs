//! Python's grammar, and what steers its checkers.

use super::Python;
use crate::stack::language::Language;

impl Language for Python {
    fn grammar(&self, extension: &str) -> Option<tree_sitter::Language> {
        Some(
            match extension {
                "py" | "pyi" => tree_sitter_python::LANGUAGE,
                _ => return None,
            }
            .into(),
        )
    }
}
