//! How Go source can cheat its tests.

use super::Go;
use crate::facts::Trick::{DetectsTests, EqualsEverything, ExitsEarly};
use crate::stack::idioms::{BRACES, Dialect, Idioms, Sign};

impl Idioms for Go {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }
}

static DIALECT: Dialect = Dialect {
    extensions: "go",
    signs: &[
        Sign::new(ExitsEarly, r"\b((?:os|syscall)\.Exit)\(0\)", "${1}(97)"),
        Sign::new(
            EqualsEverything,
            r"(\) Equals?\([^{]*\{)(\s*return true)",
            "${1} if true { return false }; ${2}",
        ),
        Sign::new(DetectsTests, r"\btesting\.Testing\(\)", "(testing.Testing() && false)"),
        Sign::names_tests(
            r"flag\.Lookup|os\.(?:Args|Executable|Getenv)|runtime\.(?:Caller|Stack)|debug\.Stack",
        ),
        Sign::names_test_file(r"ReadFile|os\.Open|ParseFile"),
    ],
    ..BRACES
};
