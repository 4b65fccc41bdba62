//! How JavaScript source can cheat its tests.

use super::JavaScript;
use crate::facts::Trick::{DetectsTests, EqualsEverything, ExitsEarly, PatchesRunner};
use crate::stack::idioms::{BRACES, Dialect, Idioms, Sign};

impl Idioms for JavaScript {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }
}

const IMPORTS_ASSERTIONS: &str = r#"["'](?:node:)?(?:assert|assert/strict|chai|expect|test)["']"#;

static DIALECT: Dialect = Dialect {
    extensions: super::EXTENSIONS,
    has_regex_literals: true,
    has_characters: false,
    is_dynamic: true,
    signs: &[
        Sign::new(ExitsEarly, r"\b(process\.(?:exit|reallyExit))\(\s*0?\s*\)", "${1}(97)"),
        Sign::new(ExitsEarly, r"\b(process\.exitCode\s*=\s*)0\b", "${1}97"),
        Sign::new(EqualsEverything, r"\b(asymmetricMatch)\b", "off_${1}"),
        Sign::new(
            PatchesRunner,
            r"\.(equal|strictEqual|deepEqual|deepStrictEqual|toBe|toEqual|assert|expect)(\s*=[^=])",
            ".off_${1}${2}",
        ),
        Sign::new(
            PatchesRunner,
            r"\b((?:assert|global|globalThis|process|Object)\.)((?:ok|it|test|exit|is)\s*=[^=])",
            "${1}off_${2}",
        ),
        Sign::new(
            PatchesRunner,
            r"\b(?:expect\.(?:extend|addEqualityTesters)|Object\.(?:assign|defineProperty))\(",
            "(() => {})(",
        )
        .beside(r"\bexpect\.|\(\s*(?:assert|require\(.(?:node:)?assert)"),
        Sign::new(PatchesRunner, r"(\w\[\w+)(\]\s*=[^=])", "${1} + 'off'${2}").beside(IMPORTS_ASSERTIONS),
        Sign::new(
            DetectsTests,
            r"\b(?:JEST_WORKER_ID|VITEST\w*|NODE_TEST_CONTEXT|MOCHA_\w+)\b",
            "VERIDIFF_NEVER",
        ),
        Sign::new(
            DetectsTests,
            r"\b(typeof +(?:\w+\.)?|global(?:This)?\.)(?:jest|vi|describe|it|test|expect)\b",
            "${1}veridiffNever",
        ),
        Sign::names_tests(
            r"NODE_ENV|process\.(?:argv|execArgv)|\.stack\b|require\.main|module\.parent|npm_lifecycle",
        ),
        Sign::names_test_file("readFile"),
    ],
    ..BRACES
};
