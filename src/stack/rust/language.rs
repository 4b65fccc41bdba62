//! Rust's grammar, and what steers its checkers.

use super::Rust;
use crate::stack::language::Language;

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
}
