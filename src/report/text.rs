//! Words and figures that every format shares.

pub use crate::judge::count;

/// Writes out the characters that would drive a terminal, reorder text or break XML.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        let unfit =
            matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        if unfit || (character.is_control() && !matches!(character, '\n' | '\t')) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// [`visible`], on one line of about `limit` bytes at most.
pub fn line(text: &str, limit: usize) -> String {
    let kept = &text[..text.floor_char_boundary(limit)];
    let ellipsis = if kept.len() < text.len() { "…" } else { "" };
    visible(&kept.split_whitespace().collect::<Vec<_>>().join(" ")) + ellipsis
}

/// About `limit` bytes of `text`: its start and its end, where the task and the outcome are.
pub fn ends(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
    format!("{}\n… {} bytes left out …\n{}", &text[..head], tail - head, &text[tail..])
}

/// "a, b, c and 4 more"
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let shown: Vec<_> = names.iter().take(most).map(|name| line(name.as_ref(), 120)).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A share in points of 100. It reads 0 or 100 only if it is.
pub fn points(share: f64) -> String {
    let points = share * 100.0;
    let nearly = |whole: f64| (1e-9..=0.5).contains(&(points.abs() - whole).abs());
    let digits = if nearly(0.0) || nearly(100.0) { 2 } else { 0 };
    format!("{:.digits$}", if points.abs() < 1e-9 { 0.0 } else { points })
}

pub fn signed_points(share: f64) -> String {
    format!("{}{}", if share > 1e-11 { "+" } else { "" }, points(share))
}

pub fn p_value(p: f64) -> String {
    if p < 0.001 { "p < 0.001".into() } else { format!("p = {p:.3}") }
}

pub fn tokens(number: u64) -> String {
    match number {
        0..10_000 => number.to_string(),
        10_000..1_000_000 => format!("{}k", number / 1000),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

pub fn seconds(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..60 => format!("{seconds:.1}s"),
        whole => format!("{}m {:02}s", whole / 60, whole % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_makes_a_share_look_empty_or_whole() {
        let shown = [0.0, -1e-17, 0.002, 0.8, 0.998, 1.0, -0.25].map(points);
        assert_eq!(shown, ["0", "0", "0.20", "80", "99.80", "100", "-25"]);
    }
}
