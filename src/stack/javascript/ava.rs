//! What is particular to AVA's TAP.

/// AVA puts the file before a title only where there are several, so a second file would rename every test.
pub fn own_title(name: &str) -> &str {
    name.rsplit(" › ").next().unwrap_or(name)
}

/// The file, hook or stray error that a failing result is about, if it is no test's.
pub fn outside_tests<'a>(title: &'a str, notes: &[&str]) -> Option<&'a str> {
    let crashed = [" exited with a non-zero exit code", " exited due to "];
    let file = crashed.iter().find_map(|words| title.split_once(words)).map(|(file, _)| file);
    // A syntax error is titled with its place.
    let file =
        file.or_else(|| Some(crate::shell::file_name(title.strip_prefix("file://")?.rsplit_once(':')?.0)));
    let is_hook = ["before", "beforeEach", "after", "after.always", "afterEach", "afterEach.always"]
        .iter()
        .any(|hook| own_title(title).strip_prefix(hook).is_some_and(|rest| rest.starts_with(" hook")));
    // AVA reports whatever fails a test as an assertion.
    let is_of_a_test = notes.iter().any(|note| note.trim_start() == "name: AssertionError");
    file.or((is_hook || !is_of_a_test).then(|| own_title(title)))
}
