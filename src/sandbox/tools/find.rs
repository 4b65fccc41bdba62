//! Which file a program's name means on this machine, behind any version manager's shim.

use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use regex::Regex;

/// Programs that stand in for others under their names, and the manager to ask about each.
const PROXIES: [(&str, &str); 3] = [("rustup", "rustup"), ("mise", "mise"), ("volta-shim", "volta")];

/// The absolute folders of the host's `PATH`.
pub fn host_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|it| it.is_absolute()).collect()
}

pub fn is_program(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// The first program of this name on the host's `PATH`.
pub fn first(name: &str) -> Option<PathBuf> {
    host_path().into_iter().map(|folder| folder.join(name)).find(|file| is_program(file))
}

/// The start of a script. `None` for a compiled program.
pub fn script(file: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(file).ok()?.take(8192).read_to_end(&mut start).ok()?;
    start.starts_with(b"#!").then(|| String::from_utf8_lossy(&start).into())
}

/// The version manager that `file` is a shim of.
pub fn manager_of(file: &Path) -> Option<PathBuf> {
    let real = file.canonicalize().ok()?;
    for (proxy, manager) in PROXIES.into_iter().filter(|(_, manager)| !file.ends_with(manager)) {
        let inode = |file: &Path| file.metadata().ok().map(|it| (it.dev(), it.ino()));
        // Older installers made hard links.
        if inode(&real.with_file_name(proxy)) == inode(&real) {
            return Some(real.with_file_name(manager));
        }
    }
    // As pyenv, rbenv, nodenv, goenv, jenv and asdf write theirs.
    static HANDS_OVER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?m)^exec (?:"([^"]+)"|(\S+)) exec "#).expect("the pattern is valid"));
    let script = script(&real).filter(|_| real.parent().is_some_and(|folder| folder.ends_with("shims")))?;
    let named = HANDS_OVER.captures(&script)?;
    match named.get(1).or(named.get(2))?.as_str() {
        path if path.starts_with('/') => Some(path.into()),
        name => first(name),
    }
}

/// The program that `manager` would start for `name` in `folder`.
pub fn ask(manager: &Path, name: &str, folder: &Path) -> Option<PathBuf> {
    let mut which = Command::new(manager);
    which.args(["which", name]).current_dir(folder).env("PWD", folder).env_remove("PYENV_DIR");
    let output = which.env("RUSTUP_AUTO_INSTALL", "0").stdin(Stdio::null()).output().ok()?;
    let answer = PathBuf::from(String::from_utf8(output.stdout).ok()?.trim());
    (output.status.success() && answer.is_absolute() && is_program(&answer)).then_some(answer)
}

/// The interpreters that uv has installed, newest name first. They are on no `PATH`.
pub fn pythons_of_uv() -> Vec<PathBuf> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let data = data.or_else(|| Some(env::home_dir()?.join(".local/share")));
    let folder = env::var_os("UV_PYTHON_INSTALL_DIR").map(PathBuf::from);
    let installs = folder.or(data.map(|data| data.join("uv/python"))).and_then(|it| fs::read_dir(it).ok());
    let pythons = installs.into_iter().flatten().flatten().map(|install| install.path().join("bin/python3"));
    let mut pythons: Vec<_> = pythons.filter(|python| is_program(python)).collect();
    let numbers = |python: &PathBuf| -> Vec<u32> {
        let path = python.to_string_lossy();
        path.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    pythons.sort_by_cached_key(|python| std::cmp::Reverse((numbers(python), python.clone())));
    pythons
}
