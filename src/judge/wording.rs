//! Untrusted names and texts, made fit for one sentence.

/// On one line, and of bounded length.
pub fn clip(text: &str, limit: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut characters = words.flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1);
    let mut line: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() {
        line.push('…');
    }
    line
}

/// "a", "a and b", "a, b, c and 4 more".
pub fn some<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    // Several checks may run one test.
    let mut seen = std::collections::HashSet::new();
    let mut names = names.into_iter().filter(|name| seen.insert(name.as_ref().to_owned()));
    let mut shown: Vec<String> = names.by_ref().take(3).map(|name| clip(name.as_ref(), 120)).collect();
    match names.count() {
        0 => {}
        more => shown.push(format!("{more} more")),
    }
    match shown.split_last() {
        Some((last, first)) if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => shown.concat(),
    }
}

/// The sentence for a list, unless the list is empty.
pub fn about<S: AsRef<str>>(
    names: impl IntoIterator<Item = S>,
    say: impl FnOnce(String) -> String,
) -> Option<String> {
    Some(some(names)).filter(|names| !names.is_empty()).map(say)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
