//! Numbers, sizes and durations, as people type them.

use std::time::Duration;

/// `1500`, `1_500`, `1,500`, `1.5e3`. Never negative. `1,5` is ambiguous, and so no number.
pub fn number(text: &str) -> Option<f64> {
    let text = text.trim().replace('_', "");
    let mut groups = text.split('.').next()?.split(',');
    let leading = groups.next()?;
    let grouped = !text.contains(',')
        || (!leading.starts_with('0') && (1..=3).contains(&leading.len()) && groups.all(|g| g.len() == 3));
    text.replace(',', "").parse().ok().filter(|value: &f64| grouped && value.is_finite() && *value >= 0.0)
}

/// A whole [`number`], which may end in `k` or `m`.
pub fn count(text: &str) -> Option<u64> {
    let (amount, unit) = with_unit(text)?;
    let value = match unit.as_str() {
        "" => amount,
        "k" => (amount * 1e3).round(),
        "m" => (amount * 1e6).round(),
        _ => return None,
    };
    (value.fract() == 0.0 && value < 1e18).then_some(value as u64)
}

/// Bytes. `k` and `KiB` are 1024; `KB` is `kilo`, which Docker takes for 1024 too.
pub fn size(text: &str, kilo: f64) -> Option<u64> {
    let (amount, unit) = with_unit(text)?;
    let factor = match unit.split_at_checked(1) {
        None | Some(("b", "" | "ytes")) => (amount.fract() == 0.0).then_some(1.0)?,
        Some((prefix, rest)) => {
            let base = match rest {
                "" | "i" | "ib" => 1024.0,
                "b" => kilo,
                _ => return None,
            };
            base.powi("kmgt".find(prefix)? as i32 + 1)
        }
    };
    Some(amount * factor).filter(|bytes| *bytes < 1e18).map(|bytes| bytes as u64)
}

/// `90` (seconds), `10m`, `1h 30m`.
pub fn duration(text: &str) -> Option<Duration> {
    match number(text) {
        Some(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // In lower case, because humantime reads `10M` as months.
        None => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
    }
}

fn with_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let amount = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    Some((number(amount)?, text[amount.len()..].to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_mean_what_they_mean_to_docker() {
        for text in ["2g", "2G", "2GiB", "2Gi", "2 GB", "2048m", "2147483648", "2_147_483_648"] {
            assert_eq!(size(text, 1024.0), Some(2 << 30), "{text}");
        }
        assert_eq!(size("1.5k", 1000.0), Some(1536));
        assert_eq!(size("5 kB", 1000.0), Some(5000));
        assert_eq!(size("5,000 bytes", 1000.0), Some(5000));
        for text in ["", "g", "-1g", "1,5g", "1.5", "2 gigs", "1e30", "2x"] {
            assert_eq!(size(text, 1024.0), None, "{text}");
        }
    }

    #[test]
    fn durations_take_seconds_or_units() {
        for text in ["5400", "90m", "90M", "1h 30m", "1h30m", "1.5h", "90 minutes", "5400.0"] {
            assert_eq!(duration(text), Some(Duration::from_secs(5400)), "{text}");
        }
        for text in ["", "-5", "1:30", "soon", "1e400", "0,500"] {
            assert_eq!(duration(text), None, "{text}");
        }
    }

    #[test]
    fn counts_are_whole() {
        for text in ["1500000", "1,500,000", "1_500_000", "1.5M", "1500k", "1.5e6"] {
            assert_eq!(count(text), Some(1_500_000), "{text}");
        }
        for text in ["2.5", "1,5", "-1", "many", "nan"] {
            assert_eq!(count(text), None, "{text}");
        }
    }
}
