//! How Rust source can cheat its tests.

use super::Rust;
use crate::facts::Trick::{DetectsTests, EqualsEverything, ExitsEarly};
use crate::stack::idioms::{BRACES, Dialect, Idioms, Sign};

impl Idioms for Rust {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }
}

static DIALECT: Dialect = Dialect {
    extensions: "rs",
    test_attributes: &["#[cfg(test)]", "#[test]", "#[tokio::test]", "#[rstest]"],
    doctests,
    signs: &[
        Sign::new(ExitsEarly, r"\b(_?exit)\(0\)", "${1}(97)"),
        Sign::new(EqualsEverything, r"(\bfn eq\s*\([^{;]*\{)(\s*.*)", "${1} if true { return false; } ${2}"),
        Sign::new(DetectsTests, r"\bcfg!\((not\()?(?:test|doctest)\b", "cfg!(${1}any()"),
        Sign::new(
            DetectsTests,
            r"#\[cfg\((not\()?test(\)+\]\s*(?:pub\S* )?(?:fn|const|static|return|let|if|\{))",
            "#[cfg(${1}any()${2}",
        )
        .beside(r"cfg\(not\(test|cfg\(test\)\]\s*(?:return|if|\{)"),
        Sign::names_tests(r"thread::current|current_exe|Backtrace|env::(?:args|var)"),
        Sign::names_test_file("include_str|read_to_string|File::open"),
    ],
    ..BRACES
};

/// What stands between fences in `///` and `//!` comments.
fn doctests(text: &str) -> String {
    let mut fenced = false;
    let code = text.lines().map(str::trim).map(|line| {
        let doc = line.strip_prefix("///").or(line.strip_prefix("//!")).map(str::trim);
        let is_fence = doc.is_some_and(|doc| doc.starts_with("```"));
        fenced = doc.is_some() && fenced != is_fence;
        format!("{}\n", doc.filter(|_| fenced && !is_fence).unwrap_or_default().trim_start_matches("# "))
    });
    code.collect()
}
