//! JavaScript's grammar, and what steers its checkers.

use super::JavaScript;
use crate::stack::language::Language;

impl Language for JavaScript {
    fn grammar(&self, extension: &str) -> Option<tree_sitter::Language> {
        Some(
            match extension {
                "js" | "jsx" | "mjs" | "cjs" => tree_sitter_javascript::LANGUAGE,
                "ts" | "mts" | "cts" => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
                "tsx" => tree_sitter_typescript::LANGUAGE_TSX,
                _ => return None,
            }
            .into(),
        )
    }
}
