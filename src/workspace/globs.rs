//! Lists of globs, as manifests write them.

use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::error::{Context, Result};

/// Globs from the top of the clone. `*` stays within a folder and `**` crosses them. A folder's
/// name matches all below it. `!glob` takes away, and the last glob that matches decides.
#[derive(Debug, Clone)]
pub struct Globs {
    set: GlobSet,
    takes_away: Vec<bool>,
}

impl Globs {
    pub fn new(globs: &[impl AsRef<str>]) -> Result<Self> {
        Self::build(globs, false)
    }

    /// The same, but as in `.gitignore` a glob with no slash matches at any depth.
    pub fn at_any_depth(globs: &[impl AsRef<str>]) -> Result<Self> {
        Self::build(globs, true)
    }

    fn build(globs: &[impl AsRef<str>], floating: bool) -> Result<Self> {
        let (mut set, mut takes_away) = (GlobSetBuilder::new(), Vec::new());
        for written in globs.iter().map(AsRef::as_ref) {
            let glob = written.strip_prefix('!').unwrap_or(written).trim_end_matches('/');
            let depth = if floating && !glob.contains('/') { "**/" } else { "" };
            let glob = if glob == "." { "**" } else { glob.trim_start_matches("./").trim_start_matches('/') };
            let built = GlobBuilder::new(&format!("{depth}{glob}")).literal_separator(true).build();
            set.add(built.context(|| format!("`{written}` is not a glob"))?);
            takes_away.push(written.starts_with('!'));
        }
        Ok(Self { set: set.build()?, takes_away })
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.decide(path) == Some(true)
    }

    /// `Some(false)` if a `!glob` has the last word, and `None` if no glob has any.
    pub fn decide(&self, path: &Path) -> Option<bool> {
        let paths = path.ancestors().filter(|path| !path.as_os_str().is_empty());
        paths.flat_map(|path| self.set.matches(path)).max().map(|last| !self.takes_away[last])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_glob_decides() {
        let globs = Globs::new(&["./src/", "*.md", "!src/generated", "src/generated/keep.*"]).unwrap();
        let rows = [
            ("src/a/b.rs", true),
            ("README.md", true),
            ("docs/page.md", false),
            ("src/generated/x.rs", false),
            ("src/generated/keep.rs", true),
            ("srcs/a.rs", false),
        ];
        for (path, expected) in rows {
            assert_eq!(globs.matches(Path::new(path)), expected, "{path}");
        }
        assert!(Globs::at_any_depth(&["*.md"]).unwrap().matches(Path::new("docs/page.md")));
    }
}
