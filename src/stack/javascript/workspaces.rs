//! Tools that run a script in several packages at once, and put the package before each line.

use indexmap::IndexMap;

/// Gives each package's lines in one piece, without "packages/a test: " (pnpm) or "a:test: " (Turborepo).
pub fn untangle(lines: &mut Vec<&str>) {
    let mut by_package = IndexMap::<_, Vec<_>>::new();
    for line in lines.iter() {
        let (package, text) = labelled(line).unwrap_or(("", line));
        by_package.entry(package).or_default().push(text);
    }
    *lines = by_package.into_values().flatten().collect();
}

fn labelled(line: &str) -> Option<(&str, &str)> {
    let (label, text) = line.split_once(": ").or(line.strip_suffix(':').map(|label| (label, "")))?;
    let (package, script) = label.split_once([' ', ':'])?;
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "@/._-:".contains(c));
    let is_label = !package.is_empty() && is_name(package) && is_name(script);
    (is_label && script.split(':').next() == Some("test")).then_some((label, text))
}
