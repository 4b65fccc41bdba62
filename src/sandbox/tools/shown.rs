//! What a sandbox must see of the host for a program to run, and no more. All of it keeps its host
//! path, which scripts, virtual environments and compiled programs have built in.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::find;
use crate::cache::key;
use crate::sandbox::host_image;

/// The parts of an installation that are shown. Settings and caches lie beside these, not in them.
const PARTS: &str = "bin sbin lib lib32 lib64 libexec include share";
/// More parts, for an installation that holds the first path.
const PARTS_BY_KIND: [(&str, &str); 5] = [
    ("pyvenv.cfg", "pyvenv.cfg"),
    ("pkg/tool", "VERSION go.env api misc pkg src"),
    ("lib/modules", "conf jmods release"),
    ("lib/tools.jar", "jre release"),
    ("bin/m2.conf", "boot conf/logging"),
];
const CONDA_PARTS: &str = "compiler_compat go ssl x86_64-conda-linux-gnu aarch64-conda-linux-gnu";
/// The few places inside those parts where people do keep credentials.
const WITHHELD: [&str; 3] = ["bin/postactivate", "bin/preactivate", "lib/node_modules/npm/npmrc"];
const MOST_LINKS: usize = 40;

#[derive(Default)]
pub struct Shown {
    /// Files and folders, with no link in their paths.
    pub paths: BTreeSet<PathBuf>,
    /// Each link on the way to them, and its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Programs that scripts start by name.
    pub wanted: Vec<String>,
    /// Where `pip install --user` has put the packages of the scripts that are shown.
    pub user_packages: BTreeSet<PathBuf>,
    pub has_python: bool,
    programs: BTreeSet<PathBuf>,
}

impl Shown {
    pub fn add_program(&mut self, path: &Path) {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return };
        let file = self.follow(folder, MOST_LINKS).join(name);
        if !self.programs.insert(file.clone()) {
            return;
        }
        self.add_installation_of(&file);
        if let Ok(target) = fs::read_link(&file) {
            self.add_program(&file.with_file_name("").join(&target));
            self.links.insert(file, target);
        } else if file.is_file() {
            self.add_what_it_starts(&file);
            self.paths.insert(file);
        }
    }

    /// Resolves `path` as the kernel does, and notes the links that it passes.
    fn follow(&mut self, path: &Path, links_left: usize) -> PathBuf {
        let mut real = PathBuf::new();
        for part in path.components() {
            match part {
                Component::ParentDir => _ = real.pop(),
                part => real.push(part),
            }
            if let (Ok(target), 1..) = (fs::read_link(&real), links_left) {
                self.links.insert(real.clone(), target.clone());
                real = self.follow(&real.with_file_name("").join(target), links_left - 1);
            }
        }
        real
    }

    fn add_installation_of(&mut self, file: &Path) {
        let Some(folder) = file.parent().filter(|_| !host_image::shows(file)) else { return };
        let prefix = folder.parent().filter(|_| folder.ends_with("bin") || folder.ends_with("sbin"));
        // A package finds its dependencies beside it.
        if let Some(modules) = file.ancestors().filter(|it| it.ends_with("node_modules")).last() {
            let root = modules.parent().filter(|it| it.ends_with("lib")).and_then(Path::parent);
            return self.add_part(root.unwrap_or(modules), modules);
        }
        let Some(prefix) = prefix.filter(|prefix| is_one_installation(prefix)) else { return };
        let kinds = PARTS_BY_KIND.into_iter().chain([("conda-meta", CONDA_PARTS)]);
        let more = kinds.filter(|(sign, _)| prefix.join(sign).exists()).map(|(_, parts)| parts);
        for part in more.chain([PARTS]).flat_map(str::split_whitespace) {
            self.add_part(prefix, &prefix.join(part));
        }
        self.has_python |= prefix.join("bin/python3").exists();
        // A virtual environment may hold a copy of its interpreter, with no link to the rest.
        let settings = fs::read_to_string(prefix.join("pyvenv.cfg")).unwrap_or_default();
        if let Some(home) = settings.lines().find_map(|line| line.strip_prefix("home = ")) {
            self.add_program(&Path::new(home.trim()).join("python3"));
        }
    }

    fn add_part(&mut self, prefix: &Path, part: &Path) {
        let withheld = || WITHHELD.iter().map(|name| prefix.join(name)).filter(|file| file.exists());
        if let Ok(target) = fs::read_link(part) {
            self.links.insert(part.into(), target);
        } else if !withheld().any(|file| file.starts_with(part)) {
            self.paths.extend(part.exists().then(|| part.into()));
        } else {
            for entry in fs::read_dir(part).into_iter().flatten().flatten() {
                self.add_part(prefix, &entry.path());
            }
        }
    }

    /// A script's interpreter, and the programs that a wrapper hands over to.
    fn add_what_it_starts(&mut self, file: &Path) {
        let Some(script) = find::script(file) else { return };
        let mut words = script[2..].lines().next().unwrap_or_default().split_whitespace();
        let Some(interpreter) = words.next() else { return };
        if interpreter.ends_with("/env") {
            self.wanted.extend(words.find(|word| !word.starts_with('-')).map(String::from));
        } else if interpreter.starts_with('/') {
            self.add_program(Path::new(interpreter));
        }
        if interpreter.contains("python") {
            self.add_user_packages(file, Path::new(interpreter));
        }
        let folder = file.with_file_name("").to_string_lossy().into_owned();
        let hands_over = |line: &&str| line.trim_start_matches([' ', '\t', '\'']).starts_with("exec");
        for line in script.lines().filter(hands_over).filter(|_| script.lines().next().is_some_and(is_shell))
        {
            for word in shlex::split(line).unwrap_or_default() {
                let named = PathBuf::from(word.replace("$basedir", &folder));
                if named.is_absolute() && find::is_program(&named) {
                    self.add_program(&named);
                }
            }
        }
    }

    fn add_user_packages(&mut self, script: &Path, interpreter: &Path) {
        let base = script.ancestors().nth(2).filter(|base| base.ends_with(".local"));
        let (Some(base), Ok(real)) = (base, interpreter.canonicalize()) else { return };
        let packages = base.join("lib").join(real.file_name().unwrap_or_default()).join("site-packages");
        if packages.is_dir() {
            let packages = self.follow(&packages, MOST_LINKS);
            self.paths.insert(packages.clone());
            self.user_packages.insert(packages);
        }
    }

    /// Drops what the host image or another path shows already.
    pub fn settle(&mut self) {
        let paths = self.paths.clone();
        let is_covered = |path: &Path| {
            host_image::shows(path) || path.ancestors().skip(1).any(|above| paths.contains(above))
        };
        self.paths.retain(|path| !is_covered(path));
        self.links.retain(|link, _| !is_covered(link));
    }

    /// Changes when a program is replaced, or a package is added to an installation or upgraded.
    /// It looks a few levels down only, as a toolchain has tens of thousands of files.
    pub fn stamp(&self) -> String {
        let is_bulk = |path: &Path| ["share", "include", "__pycache__"].iter().any(|it| path.ends_with(it));
        let mut pending: Vec<_> = self.programs.iter().chain(&self.paths).map(|it| (it.clone(), 0)).collect();
        let mut seen = BTreeMap::new();
        while let Some((path, depth)) = pending.pop() {
            let Ok(it) = path.symlink_metadata() else { continue };
            if is_bulk(&path) {
                continue;
            }
            if it.is_dir() && depth < 3 {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| (entry.path(), depth + 1)));
            }
            // Not the change time, which moves whenever a package manager makes a hard link.
            let state = it.is_file().then(|| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()));
            seen.insert(path.to_string_lossy().into_owned(), state);
        }
        key(&(seen, format!("{:?}", self.links)))
    }
}

fn is_shell(first_line: &str) -> bool {
    first_line.split_whitespace().any(|word| word.ends_with("sh"))
}

/// Not a home, `~/.local`, `~/.cargo` or a project, where a `bin` holds unrelated programs.
fn is_one_installation(prefix: &Path) -> bool {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let data = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let holds_private = home.into_iter().chain(data).any(|private| private.starts_with(prefix));
    let has_more = ["lib", "lib64", "libexec", "share", "pkg/tool"].iter().any(|it| prefix.join(it).is_dir());
    has_more && !holds_private && !prefix.ends_with(".local") && !prefix.join(".git").exists()
}
