//! `tools` and `setup_env`, and the host's settings that a `setup` gets.

#[macro_use]
mod common;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Project, Run};
use serde_json::{Value, json};

on_local_engines!(
    a_toolchain_under_a_home_works_by_name_and_shows_no_credential,
    setup_alone_gets_the_hosts_settings_and_keeps_none_of_their_secrets,
);

const FIX: &str = "echo fixed > fixed.txt; echo done > $VERIDIFF_DONE";

fn program(project: &Project, path: &str, script: impl AsRef<[u8]>) {
    fs::set_permissions(project.write(path, script), fs::Permissions::from_mode(0o755)).unwrap();
}

fn manifest(agent: &str, mut task: Value) -> Value {
    task["id"] = json!("task");
    json!({
        "agents": {"mine": {"run": format!("{agent}\n{FIX}")}},
        "defaults": {"repo": "repo", "prompt": "Work.", "checks": [{"file": "fixed.txt"}]},
        "tasks": [task],
    })
}

/// With the project's `home` as the home, and these folders of it first on the `PATH`.
fn at_home(project: &Project, folders: &[&str], command: &mut Command) {
    let own = folders.iter().map(|folder| project.path("home").join(folder));
    let path = std::env::join_paths(own.chain(["/usr/bin", "/bin"].map(PathBuf::from))).unwrap();
    command.env("HOME", project.path("home")).env("PATH", path).env_remove("CARGO_HOME");
}

/// A version manager laid out as pyenv is, whose `lang` prints its version.
fn version_manager(project: &Project) {
    let root = project.path("home/.langenv").display().to_string();
    program(
        project,
        "home/.langenv/shims/lang",
        format!("#!/bin/sh\nexec \"{root}/libexec/langenv\" exec lang\n"),
    );
    let which = format!("#!/bin/sh\nls {root}/versions/$(cat .tool-versions || echo 1)/bin/$2\n");
    program(project, "home/.langenv/libexec/langenv", which);
    for version in ["1", "2"] {
        let prefix = format!("home/.langenv/versions/{version}");
        program(project, &format!("{prefix}/bin/lang"), "#!/bin/sh\ncat \"${0%/*}/../lib/version\"\n");
        project.write(format!("{prefix}/lib/version"), format!("lang-{version}\n"));
    }
}

fn a_toolchain_under_a_home_works_by_name_and_shows_no_credential(engine: &str) {
    let project = Project::new(engine);
    project.commit("repo", &[(".tool-versions", "2\n")]);
    version_manager(&project);
    program(&project, "home/.cargo/bin/alone", "#!/usr/bin/env helper\n");
    program(&project, "home/.local/share/apps/v1/bin/helper", "#!/bin/sh\necho helped\n");
    project.write("home/.local/share/apps/v1/lib/data", "");
    symlink("v1", project.path("home/.local/share/apps/current")).unwrap();
    fs::create_dir(project.path("home/.local/bin")).unwrap();
    symlink("../share/apps/current/bin/helper", project.path("home/.local/bin/helper")).unwrap();
    let beside = "pip.conf .condarc etc/npmrc bin/postactivate lib/node_modules/npm/npmrc conda-meta/state";
    let beside = beside.split(' ').map(|name| format!(".langenv/versions/2/{name}"));
    let others = [".cargo/credentials.toml", ".cargo/bin/other", ".npmrc", ".local/share/keyrings/login"];
    for name in beside.chain(others.map(String::from)) {
        project.write(format!("home/{name}"), "a-credential");
    }
    let home = project.path("home").display().to_string();
    let agent = format!("lang; alone; cat $HOME/made; grep -r a-credential {home}; touch $(command -v lang)");
    let task = json!({"tools": ["lang", "alone"], "setup": "echo made-by-$(lang) > $HOME/made"});
    let run = || {
        let on_path = [".langenv/shims", ".cargo/bin", ".local/bin"];
        project.run_with(manifest(&agent, task.clone()), |command| at_home(&project, &on_path, command))
    };

    let first = run();
    first.assert_verdict("task", "complete");
    let log = first.agent_log("task");
    assert!(log.starts_with("lang-2\nhelped\nmade-by-lang-2\n") && log.contains("Read-only"), "{log}");
    assert!(!log.contains("a-credential"), "{log}");

    project.write("home/.langenv/versions/2/lib/version", "lang-2.1\n");
    assert!(run().agent_log("task").contains("made-by-lang-2.1"), "the `setup` was stale");
}

#[test]
fn a_missing_program_names_tools_and_doctor_finds_it_first() {
    let project = Project::new("embedded");
    project.commit("repo", &[(".tool-versions", "9\n")]);
    version_manager(&project);
    let adjust = |command: &mut Command| at_home(&project, &[".langenv/shims"], command);
    let run = |task| project.run_with(manifest("", task), adjust);
    let doctor = || {
        let mut command = project.veridiff();
        adjust(command.args(["doctor", "veridiff.yaml", "--engine", "embedded"]));
        Run::new(command.output().unwrap(), PathBuf::new())
    };
    for task in [json!({"setup": "lang"}), json!({"checks": [{"run": "lang"}]})] {
        let run = run(task);
        run.assert_verdict("task", "error");
        assert!(run.result("task")["reason"].to_string().contains("add `tools: [lang]`"), "{}", run.stdout);
        let seen = doctor();
        assert!(seen.code == Some(1) && seen.stdout.contains("add `tools: [lang]`"), "{}", seen.stdout);
    }

    let served = run(json!({"services": {"db": {"run": "lang", "port": 4000}}, "checks": [{"run": "true"}]}));
    assert!(served.stdout.contains("add `tools: [lang]`"), "{}", served.stdout);

    let named = run(json!({"tools": "lang", "env": {"MORE": "$PATH:/more"}, "checks": [{"run": "lang"}]}));
    named.assert_verdict("task", "complete");
    for warning in ["`$PATH`, which is not expanded", "lacks the lang that the project asks for"] {
        assert!(named.stderr.contains(warning), "{}", named.stderr);
    }
    let seen = doctor();
    assert!(seen.code == Some(0) && seen.stdout.contains("versions/1/bin/lang, lang-1"), "{}", seen.stdout);

    let refusals = [
        (json!({"tools": "nonesuch"}), "not on this machine's PATH"),
        (json!({"tools": "lang, node"}), "a program's name"),
        (json!({"tools": "lang", "image": "debian"}), "`image: host` only"),
        (json!({"setup": "true", "setup_env": {"A": {"from": "NOT_SET_HERE"}}}), "$NOT_SET_HERE"),
    ];
    for (task, cause) in refusals {
        let refused = run(task);
        assert!(refused.code == Some(2) && refused.stderr.contains(cause), "{}", refused.stderr);
    }
}

#[test]
fn cargo_builds_offline_with_this_machines_toolchain() {
    let project = Project::new("embedded");
    let package = "[package]\nname = \"sum\"\nversion = \"0.1.0\"\nedition = \"2021\"\n";
    project
        .commit("repo", &[("Cargo.toml", package), ("src/main.rs", "fn main() { assert_eq!(1 + 1, 3); }\n")]);
    let task = json!({"tools": ["cargo"], "setup": "cargo fetch", "checks": [{"run": "cargo run -q"}]});
    project.run(manifest("sed -i s/3/2/ src/main.rs", task)).assert_verdict("task", "complete");
}

#[test]
fn an_editable_install_in_a_virtual_environment_leads_to_the_clone() {
    let project = Project::new("embedded");
    project.commit("home/repo", &[("src/answer.py", "value = 1\n"), (".gitignore", ".venv\n")]);
    let venv = project.path("home/repo/.venv");
    assert!(
        Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&venv).status().unwrap().success()
    );
    let python = fs::read_dir(venv.join("lib")).unwrap().next().unwrap().unwrap().path();
    project.write(python.join("site-packages/answer.pth"), project.path("home/repo/src").to_str().unwrap());
    let check = "python3 -c 'import answer; assert answer.value == 2'";
    let task = json!({"repo": "home/repo", "tools": "python3", "checks": [{"run": check}]});
    let run = project.run_with(manifest("echo 'value = 2' > src/answer.py", task), |command| {
        at_home(&project, &["repo/.venv/bin"], command);
    });
    run.assert_verdict("task", "complete");
}

fn holds(folder: &Path, text: &str) -> Option<PathBuf> {
    let mut files = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|it| it.file_type().is_file());
    let has = |bytes: Vec<u8>| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
    files.find(|file| fs::read(file.path()).is_ok_and(has)).map(|file| file.into_path())
}

fn setup_alone_gets_the_hosts_settings_and_keeps_none_of_their_secrets(engine: &str) {
    let project = Project::new(engine);
    project.commit("repo", &[("README", "text\n")]);
    let mirror = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = mirror.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in mirror.incoming().flatten() {
            let _ = client.read(&mut [0; 100]).and_then(|_| client.write_all(b"from-the-mirror"));
        }
    });
    project.write(
        "home/.config/pip/pip.conf",
        format!("[global]\r\nindex-url = http://me:sesame@localhost:{port}/\r\n"),
    );
    let cargo = "[source.crates-io]\nreplace-with = 'ours'\n[source.ours]\nregistry = 'sparse+https://mirror.example/'\n\
        [registries.ours]\nindex = 'sparse+https://mirror.example/'\ntoken = 'cargo-token-1'\n";
    project.write("home/.cargo/config.toml", cargo);
    let certificate = project.write("home/ca.pem", "our-authority\n");
    let fetch = format!(
        "import socket; s = socket.create_connection(('127.0.0.1', {port})); s.send(b'?'); print(s.recv(99))"
    );
    let setup =
        format!("python3 -c \"{fetch}\" > got; cat $SSL_CERT_FILE >> got; env | tee $HOME/env in-tree");
    let task =
        json!({"setup": setup, "setup_env": {"PLAIN": "plain-value", "TOKEN": {"from": "HOST_TOKEN"}}});
    let agent =
        "cat got in-tree $HOME/.cargo/config.toml; echo now:$PLAIN$TOKEN$PIP_INDEX_URL$SSL_CERT_FILE:";
    let run = project.run_with(manifest(agent, task), |command| {
        at_home(&project, &[], command);
        command.env("SSL_CERT_FILE", &certificate).env("HOST_TOKEN", "host-token-1");
        command.env_remove("PIP_INDEX_URL").env_remove("XDG_CONFIG_HOME").env_remove("PIP_CONFIG_FILE");
    });

    run.assert_verdict("task", "complete");
    let log = run.agent_log("task");
    for seen in
        ["from-the-mirror", "our-authority", "PLAIN=plain-value", "//me:xxxxxx@", "mirror.example", "now::"]
    {
        assert!(log.contains(seen), "{seen}: {log}");
    }
    for secret in ["me:sesame", "host-token-1", "cargo-token-1"] {
        assert_eq!(holds(&project.path("cache"), secret).or(holds(&run.folder, secret)), None, "{secret}");
    }
}
