//! Lists the changes that a patch leaves out as ignored, so that no work is lost in silence.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::ignored::Ignored;
use super::patch::Patch;

const MOST_LISTED: usize = 50;

/// Each file, or wholly ignored folder with the first of its files.
#[derive(Default)]
pub struct LeftOut(BTreeMap<PathBuf, Vec<PathBuf>>);

impl LeftOut {
    pub fn add(&mut self, file: &Path, ignored: &Ignored) {
        if let Some(known) = file.ancestors().find(|above| self.0.contains_key(*above)) {
            let files = self.0.entry(known.into()).or_default();
            files.extend((files.len() < MOST_LISTED).then(|| file.into()));
        } else if self.0.len() < MOST_LISTED {
            let folders = file.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty());
            let outermost = folders.filter(|folder| ignored.leaves_out_folder(folder)).last();
            self.0.insert(outermost.unwrap_or(file).into(), vec![file.into()]);
        }
    }

    pub fn beside(self, patch: &Patch) -> Vec<String> {
        let mut listed = Vec::new();
        for (place, files) in self.0 {
            if files[0] == place || patch.files.iter().any(|kept| kept.path.starts_with(&place)) {
                listed.extend(files.iter().map(|file| file.display().to_string()));
            } else {
                listed.push(format!("{}/", place.display()));
            }
        }
        listed.sort();
        listed.dedup();
        listed.truncate(MOST_LISTED);
        listed
    }
}
