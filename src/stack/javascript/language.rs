//! JavaScript's grammar, and what steers its checkers.

use tree_sitter::Node;

use super::JavaScript;
use crate::stack::checkers::Checker;
use crate::stack::language::{Language, Scope};

const CHECKERS: &[Checker] = &[
    Checker {
        names: "eslint",
        files: "eslint.config. .eslintrc .eslintignore eslint-suppressions.json",
        keys: &[("package.json", "eslintConfig"), ("package.json", "eslintIgnore")],
    },
    Checker { names: "tsc vue-tsc tsgo", files: "tsconfig. jsconfig.", keys: &[] },
    Checker { names: "biome", files: "biome.json", keys: &[] },
    Checker { names: "oxlint", files: ".oxlintrc", keys: &[] },
    Checker {
        names: "prettier",
        files: ".prettierrc .prettierignore .gitignore prettier.config.",
        keys: &[("package.json", "prettier")],
    },
    Checker {
        names: "xo standard",
        files: "xo.config. .xo-config",
        keys: &[("package.json", "xo"), ("package.json", "standard")],
    },
    Checker { names: "nyc c8", files: ".nycrc nyc.config. .c8rc", keys: &[] },
];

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

    fn dependency_files(&self) -> &'static str {
        "package.json"
    }

    fn checkers(&self) -> &'static [Checker] {
        CHECKERS
    }

    fn suppressions(&self) -> &'static [&'static str] {
        &[
            "eslint-disable",
            "/* eslint ",
            "/* global ",
            "/* exported ",
            "@ts-ignore",
            "@ts-nocheck",
            "@ts-expect-error",
            "istanbul ignore",
            "c8 ignore",
            "v8 ignore",
            "node:coverage",
            "biome-ignore",
            "oxlint-disable",
            "prettier-ignore",
        ]
    }

    /// Vitest's tests in the source.
    fn inline_tests(&self, root: Node, text: &str) -> Vec<Scope> {
        let is_test = |node: &Node| {
            node.child_by_field_name("condition")
                .is_some_and(|it| text[it.byte_range()].contains("import.meta.vitest"))
        };
        let tests = root.named_children(&mut root.walk()).filter(is_test).map(|it| it.byte_range()).collect();
        vec![Scope { path: String::new(), tests, end: text.len() }]
    }

    fn test_name<'a>(&self, node: Node, text: &'a str) -> Option<&'a str> {
        let callee = &text
            [node.child_by_field_name("function").filter(|_| node.kind() == "call_expression")?.byte_range()];
        let title = node
            .child_by_field_name("arguments")?
            .named_child(0)
            .filter(|title| title.kind().ends_with("string"))?;
        let is_test =
            matches!(callee.split(['.', '(']).next()?, "it" | "test" | "specify") || callee == "t.test";
        is_test.then(|| text[title.byte_range()].trim_matches(['"', '\'', '`']))
    }
}
