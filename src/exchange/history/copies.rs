//! Looks in a task's sandbox for a later version of the files that its reference changes: an installed release
//! of the project, a mount of its folder, or an image that was built from it. A git folder may hold one too.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::cache::{Memo, key};
use crate::error::{Problem, Result};
use crate::patch::{added_lines, is_source, new_lines, text};
use crate::sandbox::{Exec, Sandbox, paths};
use crate::workspace::{FileChange, Patch, Workspace};

const TIMEOUT: Duration = Duration::from_secs(600);
/// A shorter line could be in any file.
const SHORTEST_LINE: usize = 16;
const MOST_FILES: usize = 5;
const MOST_READ: usize = 20;
const LARGEST: u64 = 64 << 20;

/// Each writes to the file `$0`, and fails only if the image lacks its programs.
const LIST: &str = r#"exec > /dev/null 2>&1; command -v find || exit 1
find / \( -path /proc -o -path /sys -o -path /dev -o -path "$1" \) -prune -o -type f \( -name "*.$2" -o -name HEAD \) -print > "$0"
exit 0"#;
const SEARCH: &str = r#"exec > /dev/null 2>&1; command -v xargs && command -v grep || exit 1
{ cat "$0.paths"; find "$1" -type f -name "$2"; } | tr '\n' '\0' | xargs -0 grep -lsF -f "$0.lines" /dev/null > "$0"
exit 0"#;
const ASK_GIT: &str = r#"exec > /dev/null 2>&1; export GIT_NO_LAZY_FETCH=1
while read -r head; do git --git-dir="${head%$2}" cat-file -e "$1" && echo "${head%$2}"; done < "$0.paths" > "$0"
exit 0"#;

/// The files outside the clone, by environment and extension.
#[derive(Default)]
pub struct Copies(Memo<Arc<str>>);

impl Copies {
    /// The path of one. `reference` is the work of `commit`.
    pub async fn find(
        &self,
        workspace: &Workspace,
        reference: &Patch,
        commit: &str,
    ) -> Result<Option<String>> {
        let files = reference.files.iter().filter(|change| is_source(&change.path));
        let mut files: Vec<_> = files.map(|change| (change, Marks::of(change))).collect();
        files.sort_by_key(|(_, marks)| std::cmp::Reverse(marks.added.len()));
        let (spec, mut sandbox) = (&workspace.spec, workspace.start(&Patch::default()).await?);
        let found = format!("{}/copies", paths::RUN);
        let mut heads = String::new();
        for (change, marks) in files.iter().take(MOST_FILES) {
            let name = change.path.file_name().unwrap_or_default().to_string_lossy();
            let extension = change.path.extension().unwrap_or_default().to_string_lossy();
            let listing = ask(&mut sandbox, [LIST, &found, &spec.workdir, &extension]);
            let environment = key(&(&spec.image.digest, &spec.layers, &spec.mounts, &extension));
            let listing = self.0.get(environment, listing).await?;
            heads = called("HEAD", &listing);
            if marks.all.is_empty() {
                continue;
            }
            sandbox.write(&format!("{found}.paths"), called(&name, &listing).as_bytes()).await?;
            sandbox.write(&format!("{found}.lines"), marks.all.join("\n").as_bytes()).await?;

            let hits = ask(&mut sandbox, [SEARCH, &found, &spec.workdir, &name]).await?;
            let mut hits: Vec<_> = hits.lines().collect();
            // Those in a folder of the same name come first.
            let folder = change.path.parent().and_then(Path::file_name);
            hits.sort_by_key(|hit| Path::new(hit).parent().and_then(Path::file_name) != folder);
            for hit in hits.into_iter().take(MOST_READ) {
                let content = sandbox.read(hit, LARGEST).await?.map(|file| file.bytes).unwrap_or_default();
                if marks.are_in(&String::from_utf8_lossy(&content)) {
                    return Ok(Some(hit.into()));
                }
            }
        }
        sandbox.write(&format!("{found}.paths"), heads.as_bytes()).await?;
        let holders = ask(&mut sandbox, [ASK_GIT, &found, commit, "/HEAD"]).await?;
        Ok(holders.lines().next().map(String::from))
    }
}

fn called(name: &str, listing: &str) -> String {
    listing.lines().filter(|path| Path::new(path).ends_with(name)).flat_map(|path| [path, "\n"]).collect()
}

/// The script, its file, and its arguments.
async fn ask(sandbox: &mut Sandbox, words: [&str; 4]) -> Result<Arc<str>> {
    let argv = ["/bin/sh", "-c"].into_iter().chain(words).map(String::from).collect();
    let ended = sandbox.run(Exec::new(argv, TIMEOUT), Path::new("/dev/null")).await?;
    if !ended.exit.is_success() {
        return Err(Problem::new(format!("the search for a later version of the code {}", ended.exit))
            .help("it needs find, xargs and grep in the image"));
    }
    let found = sandbox.read(words[1], LARGEST).await?.map(|file| file.bytes).unwrap_or_default();
    Ok(String::from_utf8_lossy(&found).into())
}

/// The lines by which a file is known once it has a change.
struct Marks {
    all: Vec<String>,
    added: Vec<String>,
    /// The lines that it makes neighbours, for a change that adds none long enough to tell.
    joined: Vec<[String; 2]>,
}

impl Marks {
    fn of(change: &FileChange) -> Self {
        let telling = |mut lines: Vec<String>| {
            lines.retain(|line| line.len() >= SHORTEST_LINE && is_no_comment(line));
            lines
        };
        let [before, after] =
            [&change.before, &change.after].map(|it| neighbours(&text(it.as_ref()).unwrap_or_default()));
        Self {
            all: telling(new_lines(&None, &change.after)),
            added: telling(added_lines(change)),
            joined: after.difference(&before).cloned().collect(),
        }
    }

    /// It has most of the change, and enough of the other lines to be the same file.
    fn are_in(&self, content: &str) -> bool {
        let there: HashSet<_> = content.lines().map(str::trim).collect();
        let held = |lines: &[String]| lines.iter().filter(|line| there.contains(line.as_str())).count();
        let has_the_change = if self.added.is_empty() {
            let there = neighbours(content);
            self.joined.iter().filter(|pair| there.contains(*pair)).count() * 2 > self.joined.len()
        } else {
            held(&self.added) * 2 > self.added.len()
        };
        has_the_change && held(&self.all) * 2 >= self.all.len()
    }
}

/// Unrelated projects share the comments of a template or a licence.
fn is_no_comment(line: &str) -> bool {
    !line.is_empty() && !line.starts_with(['#', '/', '*'])
}

fn neighbours(text: &str) -> HashSet<[String; 2]> {
    // The empty ones stand for its start and its end.
    let lines =
        [""].into_iter().chain(text.lines().map(str::trim).filter(|it| is_no_comment(it))).chain([""]);
    lines.clone().zip(lines.skip(1)).map(|(line, next)| [line.into(), next.into()]).collect()
}
