//! Guesses what a mistyped name was meant to be.

/// A help line naming the closest of `known`, if one is close.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let plain = |name: &str| name.to_lowercase().replace(['-', ' '], "_");
    let typed = plain(typed);
    let scored = known.into_iter().filter_map(|name| {
        let candidate = plain(name);
        let edits = strsim::damerau_levenshtein(&typed, &candidate);
        let close =
            edits <= (typed.chars().count() / 3).max(1) || strsim::jaro_winkler(&typed, &candidate) > 0.87;
        close.then_some((edits, name))
    });
    scored.min_by_key(|(edits, _)| *edits).map(|(_, name)| format!("did you mean `{name}`?"))
}
