//! Steps that stand for tests without naming a runner that a stack knows.

use super::{among, runs_tests, sounds_like_a_check, words};
use crate::shell::{Step, Word};

/// These run tests whatever their arguments.
const RUNNERS: &str = "bats prove ctest rspec phpunit tap tape nosetests nose2 gotestsum";
/// So do these, among whatever else their settings list.
const SESSION_RUNNERS: &str = "tox nox";
/// These run tests when an argument says so.
const TASK_RUNNERS: &str = "make gmake just task npm yarn pnpm bun deno turbo nx lerna rake mix dotnet swift \
    sbt ant bazel meson ninja composer hatch pdm";
/// What follows these and their options is the thing that runs.
const LAUNCHERS: &str = "sh bash dash zsh python node ruby perl php npx uv uvx poetry pipenv bundle run exec";

/// Whether the step starts a test runner, a test task such as `make test`, or a test script.
pub fn expects_tests(step: &Step) -> bool {
    let is_test = |text: &str| words(text).iter().any(|word| among("test tests runtests", word));
    let mut rest = step.texts().filter(|word| !word.starts_with('-')).skip_while(|word| is_launcher(word));
    let Some(started) = rest.next() else { return runs_tests(step) };
    let name = crate::shell::file_name(started);
    if among(TASK_RUNNERS, name) || among("manage.py setup.py", name) {
        return rest.any(|word| is_test(word) || word == "t" || (name == "make" && word == "check"))
            || runs_tests(step);
    }
    let is_script = started.contains(['/', '.']) && !started.contains(char::is_whitespace);
    runs_tests(step)
        || among(RUNNERS, name)
        || among(SESSION_RUNNERS, name)
        || (is_script && name != "test" && is_test(started))
        || (name == "test" && started.contains('/') && !started.starts_with('/'))
        || name.ends_with(".t")
        || (name == "java"
            && rest.any(|word| word.contains("org.junit.") || word.contains("platform-console")))
}

/// Whether it starts a test runner itself, and so nothing but tests.
pub fn only_runs_tests(step: &Step) -> bool {
    let names = |programs| step.texts().any(|word| among(programs, crate::shell::file_name(word)));
    (runs_tests(step) || names(RUNNERS)) && !names(SESSION_RUNNERS)
}

/// A script such as `check.sh` promises no tests, but if it prints TAP, that is its report.
pub(super) fn may_print_tap(step: &Step) -> bool {
    let mut started = step.texts().filter(|word| !word.starts_with('-') && !is_launcher(word)).take(1);
    expects_tests(step) || started.any(|word| word.contains('.') && sounds_like_a_check(word))
}

fn is_launcher(word: &str) -> bool {
    let name = crate::shell::file_name(word);
    among(LAUNCHERS, crate::shell::without_version(name))
}

/// prove shows the lines of TAP only when asked.
pub(super) fn verbose_words(step: &Step) -> Vec<(&Word, String)> {
    let is_prove = step.program() == "prove";
    step.words
        .first()
        .filter(|_| is_prove)
        .map(|word| super::launch::adding(word, "-v"))
        .into_iter()
        .collect()
}
