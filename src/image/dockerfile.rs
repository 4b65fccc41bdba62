//! Which files of its context a Dockerfile reads. They are all that a build is sent, and its key.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

use crate::error::{Context, Result};
use crate::manifest::{Build, read_text};

/// What a `COPY`, an `ADD` or a mount takes from the context.
#[derive(Debug, PartialEq)]
struct Source {
    /// A path or a pattern, which is empty for the whole context.
    pattern: PathBuf,
    /// Where a copy lands.
    destination: Option<PathBuf>,
}

pub struct Dockerfile {
    pub text: String,
    sources: Vec<Source>,
}

impl Dockerfile {
    pub fn read(build: &Build) -> Result<Self> {
        let text = read_text(&build.dockerfile, 1)?;
        Ok(Self { sources: sources(&text), text })
    }

    /// Where the image gets a copy of its whole context, if it does.
    pub fn copy_of_everything(&self) -> Option<&Path> {
        let mut whole = self.sources.iter().filter(|source| source.pattern.as_os_str().is_empty());
        whole.rfind(|source| source.destination.is_some())?.destination.as_deref()
    }

    /// Tells whether the image holds a file of its context, anywhere but under `covered`.
    pub fn holds(&self, build: &Build, covered: Option<&str>) -> impl Fn(&Path) -> bool + use<> {
        let is_covered = |source: &&Source| {
            source.destination.as_ref().zip(covered).is_some_and(|(to, it)| to.starts_with(it))
        };
        let shown = self.sources.iter().filter(|it| !is_covered(it));
        let patterns: Vec<_> = shown.filter_map(|it| matcher(&it.pattern).ok()).collect();
        let ignored = Ignored::read(build).unwrap_or_default();
        move |path| {
            !ignored.holds(path) && patterns.iter().any(|it| path.ancestors().any(|up| it.is_match(up)))
        }
    }

    /// Files, links and folders, relative to the context and in order. `is_withheld` gets whole paths.
    pub fn inputs(&self, build: &Build, is_withheld: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
        let ignored = Ignored::read(build)?;
        let patterns = self.sources.iter().map(|source| Ok((&source.pattern, matcher(&source.pattern)?)));
        let patterns = patterns.collect::<Result<Vec<_>>>()?;
        let is_named =
            |path: &Path| patterns.iter().any(|(_, it)| path.ancestors().any(|up| it.is_match(up)));
        let leads_to_one = |folder: &Path| {
            let is_wild = |part: Component| part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
            patterns.iter().any(|(pattern, _)| {
                let mut parts = pattern.components().zip(folder.components());
                parts.all(|(ours, its)| ours == its || is_wild(ours))
            })
        };
        let (mut inputs, mut walk) =
            (Vec::new(), walkdir::WalkDir::new(&build.context).min_depth(1).sort_by_file_name().into_iter());
        while let Some(entry) = walk.next() {
            let entry = entry?;
            let path = entry.path().strip_prefix(&build.context)?;
            let is_shown = !path.ends_with(".git") && !is_withheld(entry.path());
            let (is_ignored, is_wanted) = (ignored.holds(path), is_named(path));
            // Docker follows a link to a folder when a source lies beyond it.
            if is_shown && !is_ignored && (is_wanted || entry.path_is_symlink() && leads_to_one(path)) {
                inputs.push(path.into());
            }
            let may_hold_one = (is_wanted || leads_to_one(path)) && (!is_ignored || ignored.has_exceptions());
            if entry.file_type().is_dir() && !(is_shown && may_hold_one) {
                walk.skip_current_dir();
            }
        }
        Ok(inputs)
    }
}

fn matcher(pattern: &Path) -> Result<GlobMatcher> {
    let text = pattern.to_string_lossy().replace('{', "[{]").replace('}', "[}]");
    let glob = GlobBuilder::new(&text).literal_separator(true).build();
    Ok(glob.context(|| format!("the pattern {}", pattern.display()))?.compile_matcher())
}

/// Docker reads `/a`, `./a` and `../a` alike.
fn in_context(path: &str) -> PathBuf {
    Path::new(path).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

fn sources(text: &str) -> Vec<Source> {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let joined = lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
    let (mut sources, mut workdir) = (Vec::new(), PathBuf::from("/"));
    for (instruction, rest) in joined.lines().filter_map(|line| line.split_once(char::is_whitespace)) {
        let options: Vec<_> = rest.split_whitespace().take_while(|word| word.starts_with("--")).collect();
        let rest = options.iter().fold(rest.trim(), |rest, option| rest[option.len()..].trim());
        match instruction.to_uppercase().as_str() {
            "FROM" => workdir = "/".into(),
            "WORKDIR" => workdir.push(rest.trim_matches('"')),
            "COPY" | "ADD" if !options.iter().any(|option| option.starts_with("--from=")) => {
                let words = serde_json::from_str(rest).ok().or_else(|| shlex::split(rest));
                let mut words: Vec<String> = words.unwrap_or_default();
                let destination = words.pop().map(|it| workdir.join(it).components().collect::<PathBuf>());
                for word in words.iter().filter(|word| !word.starts_with("<<") && !word.contains("://")) {
                    // What a variable stands for is not known here, so its whole folder counts.
                    let known =
                        word.split_once('$').map(|(start, _)| start.rsplit_once('/').map_or("", |it| it.0));
                    let destination = destination.clone().filter(|_| known.is_none());
                    sources.push(Source { pattern: in_context(known.unwrap_or(word)), destination });
                }
            }
            "RUN" => {
                for mount in options.iter().filter_map(|option| option.strip_prefix("--mount=")) {
                    let value = |name: &str| mount.split(',').find_map(|field| field.strip_prefix(name));
                    if value("type=").is_none_or(|kind| kind == "bind") && value("from=").is_none() {
                        let named = value("source=").or(value("src=")).filter(|it| !it.contains('$'));
                        sources.push(Source { pattern: in_context(named.unwrap_or("")), destination: None });
                    }
                }
            }
            _ => {}
        }
    }
    sources
}

/// A `.dockerignore`: each pattern, and whether it leaves out. The last that matches decides.
#[derive(Default)]
struct Ignored(Vec<(GlobMatcher, bool)>);

impl Ignored {
    fn read(build: &Build) -> Result<Self> {
        let files =
            [build.dockerfile.with_added_extension("dockerignore"), build.context.join(".dockerignore")];
        let text = files.iter().find(|file| file.is_file()).map(|file| read_text(file, 1)).transpose()?;
        let lines = text.iter().flat_map(|text| text.lines()).map(str::trim);
        let rules = lines.filter(|line| !line.starts_with('#')).filter_map(|line| {
            let pattern = in_context(line.trim_start_matches('!').trim());
            (!pattern.as_os_str().is_empty()).then(|| Ok((matcher(&pattern)?, !line.starts_with('!'))))
        });
        rules.collect::<Result<_>>().map(Self)
    }

    fn holds(&self, path: &Path) -> bool {
        let named = || path.ancestors().filter(|up| !up.as_os_str().is_empty());
        self.0.iter().rfind(|(rule, _)| named().any(|up| rule.is_match(up))).is_some_and(|(_, out)| *out)
    }

    fn has_exceptions(&self) -> bool {
        self.0.iter().any(|(_, leaves_out)| !leaves_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_dockerfile_reads_is_an_input() {
        let folder = tempfile::tempdir().unwrap();
        for file in ["a.txt", "b c", "lib/x.py", "lib/y.log", "lib/kept.log", "hidden/t.py", ".git/HEAD"] {
            std::fs::create_dir_all(folder.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(file), "").unwrap();
        }
        std::fs::write(
            folder.path().join(".dockerignore"),
            "# logs\r\n**/*.log\r\n!lib/kept.log\r\n.*ignore\nD*",
        )
        .unwrap();
        let all = "a.txt,b c,lib,lib/kept.log,lib/x.py";
        let rows = [
            ("RUN echo COPY . .\nCOPY --from=a . /\nADD https://example.org/a /", "", None),
            ("copy --chown=1 *.txt \\\n# why\n ./lib/x.py /to/", "a.txt,lib/x.py", None),
            ("COPY [\"b c\", \"/\"]", "b c", None),
            ("COPY lib/$NAME /", "lib,lib/kept.log,lib/x.py", None),
            ("RUN --mount=type=cache,target=/c --mount=type=bind,source=a.txt,target=/a true", "a.txt", None),
            ("RUN --mount=target=/all true", all, None),
            ("\u{feff}WORKDIR /srv\r\nWORKDIR app\r\nCOPY . ./\r\n", all, Some("/srv/app")),
        ];
        for (text, expected, copy) in rows {
            let dockerfile = folder.path().join("Dockerfile");
            std::fs::write(&dockerfile, text).unwrap();
            let build = Build { dockerfile, context: folder.path().into(), target: None, args: [].into() };
            let read = Dockerfile::read(&build).unwrap();
            let inputs = read.inputs(&build, |path| path.ends_with("hidden")).unwrap();
            let holds = read.holds(&build, None);
            assert!(inputs.iter().all(|path| holds(path)) && !holds(Path::new("lib/y.log")), "{text}");
            let names: Vec<_> = inputs.iter().map(|path| path.to_str().unwrap()).collect();
            assert_eq!(
                (names.join(","), read.copy_of_everything()),
                (expected.into(), copy.map(Path::new)),
                "{text}"
            );
        }
    }
}
