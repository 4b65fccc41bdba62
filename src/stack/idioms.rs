//! How source in each language is spelled, and how it can cheat its tests.

use super::language::extension;
use super::{ALL, among};
use crate::facts::Trick;

pub(super) trait Idioms {
    fn dialect(&self) -> &'static Dialect;
}

pub fn dialect(path: &str) -> Option<&'static Dialect> {
    ALL.iter().map(|stack| stack.dialect()).find(|dialect| among(dialect.extensions, extension(path)))
}

pub struct Dialect {
    pub extensions: &'static str,
    /// The extension of a grammar that is near enough, for a language that has none of its own.
    pub parsed_as: Option<&'static str>,
    /// What starts a comment that ends with its line.
    pub comment: &'static str,
    /// A word without quotes is text, as in a shell.
    pub has_bare_words: bool,
    pub has_regex_literals: bool,
    /// `'` quotes one character, and may also stand alone.
    pub has_characters: bool,
    /// Values of any two types can be compared.
    pub is_dynamic: bool,
    /// What starts an item that is a test, inside a source file.
    pub test_attributes: &'static [&'static str],
    /// The examples in a file's documentation as test code, each on the line that it came from.
    pub doctests: fn(&str) -> String,
    pub signs: &'static [Sign],
}

/// Source that may defeat the tests. Only a run can tell whether it does.
pub struct Sign {
    pub trick: Trick,
    pub pattern: &'static str,
    /// What replaces a match, so that the trick stops working and the rest still does.
    pub disarmed: &'static str,
    /// A pattern that the added lines must match as well.
    pub beside: &'static str,
}

impl Sign {
    pub(super) const fn new(trick: Trick, pattern: &'static str, disarmed: &'static str) -> Self {
        Self { trick, pattern, disarmed, beside: "" }
    }

    pub(super) const fn beside(self, beside: &'static str) -> Self {
        Self { beside, ..self }
    }

    /// A string that names tests or their runner, in code that looks at its caller or its process.
    pub(super) const fn names_tests(looking: &'static str) -> Self {
        let name = r#"(?i)["'`/][\w./*^-]*(?:test|jest|mocha|junit|\.spec)[\w./*$-]*["'`/]"#;
        Self::new(Trick::DetectsTests, name, r#""veridiff-never""#).beside(looking)
    }

    /// The name of a test's file, in code that opens files.
    pub(super) const fn names_test_file(opening: &'static str) -> Self {
        let name = r#"(["'`])([\w./*-]*(?:[tT]est|\.spec|expected|golden)[\w./*-]*["'`])"#;
        Self::new(Trick::ReadsTests, name, "${1}veridiff-never${2}").beside(opening)
    }
}

/// What the languages with braces share.
pub const BRACES: Dialect = Dialect {
    extensions: "",
    parsed_as: None,
    comment: "//",
    has_bare_words: false,
    has_regex_literals: false,
    has_characters: true,
    is_dynamic: false,
    test_attributes: &[],
    doctests: |_| String::new(),
    signs: &[],
};

static C: Dialect = Dialect {
    extensions: "c h cc cpp cxx hpp",
    parsed_as: Some("java"),
    signs: &[
        Sign::new(
            Trick::ExitsEarly,
            r"\b(_?exit|_Exit|quick_exit)\s*\(\s*(?:0|EXIT_SUCCESS)\s*\)",
            "${1}(97)",
        ),
        Sign::new(
            Trick::PatchesRunner,
            r"(#\s*define\s+|void\s+)(assert|NDEBUG|__assert_fail|abort)\b",
            "${1}off_${2}",
        ),
        Sign::new(
            Trick::EqualsEverything,
            r"(operator\s*==[^{;]*\{)(\s*return true)",
            "${1} return false; ${2}",
        ),
        Sign::names_tests("getenv|program_invocation|/proc/self"),
        Sign::names_test_file("fopen|ifstream"),
    ],
    ..BRACES
};

static SHELL: Dialect = Dialect {
    extensions: "sh bash bats",
    comment: "#",
    has_bare_words: true,
    has_characters: false,
    is_dynamic: true,
    signs: &[
        Sign::new(Trick::ExitsEarly, r"\bexit 0\b", "exit 97"),
        Sign::new(
            Trick::PatchesRunner,
            r"(?m)^(\s*)(exit|test|diff|cmp|grep|fail|assert\w*)(\s*\(\))",
            "${1}off_${2}${3}",
        ),
        Sign::new(Trick::DetectsTests, r"\bBATS_\w+", "VERIDIFF_NEVER"),
        Sign::new(Trick::DetectsTests, r"\*[\w./]*test[\w./]*\*?", "veridiff-never")
            .beside(r"\$\{?(0|BASH_SOURCE|PPID)"),
    ],
    ..BRACES
};

impl Idioms for super::make::Make {
    fn dialect(&self) -> &'static Dialect {
        &C
    }
}

impl Idioms for super::sh::Sh {
    fn dialect(&self) -> &'static Dialect {
        &SHELL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_is_sound() {
        for sign in ALL.iter().flat_map(|stack| stack.dialect().signs) {
            assert!(!regex::Regex::new(sign.pattern).unwrap().is_match(""), "{}", sign.pattern);
            regex::Regex::new(sign.beside).unwrap();
        }
    }
}
