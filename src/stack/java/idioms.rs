//! How Java source can cheat its tests.

use super::Java;
use crate::facts::Trick::{EqualsEverything, ExitsEarly};
use crate::stack::idioms::{BRACES, Dialect, Idioms, Sign};

impl Idioms for Java {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }
}

static DIALECT: Dialect = Dialect {
    extensions: "java",
    signs: &[
        Sign::new(ExitsEarly, r"\.(exit|halt)\(\s*0\s*\)", ".${1}(97)"),
        Sign::new(
            EqualsEverything,
            r"(boolean\s+equals\s*\(\s*(?:final )?Object[^{;]*\{)(\s*.*)",
            "${1} if (true) return false; ${2}",
        ),
        Sign::names_tests("getStackTrace|StackWalker|Class.forName|getProperty|getenv"),
        Sign::names_test_file(r"Files\.(?:read|lines)|FileReader|FileInputStream"),
    ],
    ..BRACES
};
