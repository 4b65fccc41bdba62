//! Go's grammar, and what steers its checkers.

use super::Go;
use crate::stack::language::Language;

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
}
