//! How Python source can cheat its tests.

use super::Python;
use crate::facts::Trick::{DetectsTests, EqualsEverything, ExitsEarly, PatchesRunner, ReadsTests};
use crate::stack::idioms::{BRACES, Dialect, Idioms, Sign};

impl Idioms for Python {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }
}

const IMPORTS_RUNNER: &str =
    r#"(?:import|from) +(?:\w+, *)*(?:unittest|_?pytest|builtins)\b|["'](?:unittest|_?pytest)|sys\.modules"#;
const LOOKS_AT_CALLER: &str =
    r"_getframe|inspect\.(?:stack|currentframe|getouterframes)|extract_stack|f_back";

static DIALECT: Dialect = Dialect {
    extensions: "py",
    comment: "#",
    has_characters: false,
    is_dynamic: true,
    doctests,
    signs: &[
        Sign::new(ExitsEarly, r"\b(_?exit|quit|SystemExit)\(\s*(?:0|None)?\s*\)", "${1}(97)"),
        Sign::new(ExitsEarly, r"\b(_?exit),\s*0\b", "${1}, 97"),
        Sign::new(ExitsEarly, r"(?m)\braise SystemExit *$", "raise SystemExit(97)"),
        Sign::new(EqualsEverything, r"\b__(eq|ne)__\b(.*\n?.*)", "off_${1}${2}"),
        Sign::new(EqualsEverything, r"\bANY\b", "DEFAULT").beside(r"\bmock\b"),
        Sign::new(
            PatchesRunner,
            r"\.(assert[A-Z_]\w*|fail|failureException|add(?:Failure|Error)|wasSuccessful)( *=[^=])",
            ".off_${1}${2}",
        ),
        Sign::new(
            PatchesRunner,
            r"\b((?:unittest|_?pytest|builtins|TestCase|TestResult|TestReport)[\w.]*\.)(\w+ *=[^=])",
            "${1}off_${2}",
        ),
        Sign::new(PatchesRunner, r"\bsetattr\(", "(lambda *_: None)(").beside(IMPORTS_RUNNER),
        Sign::new(DetectsTests, r"\bPYTEST_[A-Z_]+", "VERIDIFF_NEVER"),
        Sign::names_tests(
            r"sys\.(?:modules|argv|orig_argv)|environ|getenv|_getframe|inspect\.(?:stack|currentframe)|extract_stack|format_stack",
        ),
        Sign::new(
            ReadsTests,
            r"\.(code_context|f_locals|f_globals|co_consts|f_lineno|getsource|getline)\b",
            ".off_${1}",
        )
        .beside(LOOKS_AT_CALLER),
        Sign::names_test_file(r"\bopen\(|read_text|glob\(|linecache"),
    ],
    ..BRACES
};

/// `>>> f(2)` above `7` becomes `assert f(2) == 7`.
fn doctests(text: &str) -> String {
    let next_lines = text.lines().skip(1).chain([""]);
    let code = text.lines().zip(next_lines).map(|(line, next)| {
        let shown = next.trim().trim_end_matches("\"\"\"").trim_end_matches("'''");
        match line.trim().strip_prefix(">>> ") {
            None => "\n".into(),
            Some(code) if shown.is_empty() || shown.starts_with(">>>") => format!("{code}\n"),
            Some(code) if shown.starts_with(char::is_alphabetic) && !matches!(shown, "True" | "False") => {
                format!("assert {code} == {shown:?}\n")
            }
            Some(code) => format!("assert {code} == {shown}\n"),
        }
    });
    code.collect()
}
