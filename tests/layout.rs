//! Keeps the code's map true: imports point down only, and each big dependency has one home.

use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: &[&str] = &[
    "cli",
    "report",
    "exchange",
    "batch",
    "trial",
    "deliver",
    "store",
    "verify",
    "patch",
    "stack",
    "agent",
    "gateway",
    "workspace",
    "sandbox",
    "image",
    "cache",
    "event",
    "judge",
    "facts",
    "secrets",
    "shell",
    "manifest",
    "guest",
    "os",
    "http",
    "error",
];

/// Each source file with its layer and its text.
fn sources() -> Vec<(PathBuf, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut files, mut folders) = (Vec::new(), vec![root.clone()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.strip_prefix(&root).unwrap().to_path_buf();
            let layer = name.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs").to_string();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|it| it == "rs") && !["lib", "main"].contains(&&layer[..])
            {
                files.push((name, layer, fs::read_to_string(path).unwrap()));
            }
        }
    }
    files
}

#[test]
fn imports_point_down_only() {
    let rank = |layer: &str| {
        LAYERS.iter().position(|known| *known == layer).unwrap_or_else(|| panic!("`{layer}` is no layer"))
    };
    let import = regex::Regex::new(r"\bcrate::(\w+|\{[^}]*)").unwrap();
    for (file, layer, text) in sources() {
        for named in import.captures_iter(&text) {
            for target in
                named[1].trim_start_matches('{').split(',').filter_map(|it| it.trim().split(':').next())
            {
                assert!(
                    target.is_empty() || rank(target) >= rank(&layer),
                    "{} imports {target}",
                    file.display()
                );
            }
        }
    }
}

#[test]
fn each_big_dependency_has_one_home() {
    let homes = [
        ("serde_yaml::", &["manifest"][..]),
        ("unsafe_libyaml", &["manifest"]),
        ("indicatif::", &["cli"]),
        ("bollard::", &["sandbox", "image"]),
        ("kube::", &["sandbox"]),
        ("oci_client::", &["image"]),
        ("parquet::", &["exchange"]),
    ];
    for (file, layer, text) in sources() {
        for (name, home) in homes {
            assert!(home.contains(&&layer[..]) || !text.contains(name), "{} uses {name}", file.display());
        }
        let does_io = ["std::fs", "std::process", "tokio::"].iter().any(|name| text.contains(name));
        assert!(!["judge", "facts"].contains(&&layer[..]) || !does_io, "{} does I/O", file.display());
    }
}

#[test]
fn what_only_linux_has_stays_behind_the_boundary() {
    let only_linux =
        regex::Regex::new(r#"target_os = "|seccompiler::|rustix::(mount|thread)|os::linux"#).unwrap();
    let boundary = ["os.rs", "sandbox/embedded", "sandbox/mod.rs"];
    for (file, _, text) in sources() {
        let is_behind = boundary.iter().any(|place| file.starts_with(place));
        assert!(is_behind || !only_linux.is_match(&text), "{} is for Linux only", file.display());
    }
}
