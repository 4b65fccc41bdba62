use std::fs;
use std::process::Command;

use serde_json::json;

use crate::common::{EXE, Project, Run};
use crate::model_server::{Answer, CHAT, ModelServer};
use crate::support::*;

on_local_engines!(a_bundle_runs_with_its_sources_and_cache_gone);

/// Uses everything that a bundle has to carry.
const MANIFEST: &str = r#"
agents:
  solver:
    files: agent
    setup: echo installed > /veridiff/agent/tool
    image: rootfs.tar
    run: cat /veridiff/agent/tool /veridiff/agent/own /opt/outside $HOME/home built /data/mounted $VERIDIFF_INJECT/hint > answer
  reference: { use: reference }
defaults:
  repo: repo
  image: rootfs.tar
  prompt: Gather.
  setup: mkdir -p /opt && echo outside > /opt/outside && echo home > $HOME/home && echo built > built
  hidden: hidden
  reference: solved
  mounts: data:/data
  inject: hint
  checks: [{ run: '[ "$(cat answer)" = "$(cat expected)" ]' }]
tasks: [{ id: one }, { id: two }]
"#;

fn sources(engine: &str) -> Project {
    let project = Project::new(engine);
    let answer = "installed\nown\noutside\nhome\nbuilt\nmounted\nhint\n";
    let files = [("agent/own", "own\n"), ("data/mounted", "mounted\n"), ("hint", "hint\n")];
    for (path, content) in files.into_iter().chain([("hidden/expected", answer), ("solved/answer", answer)]) {
        project.write(format!("sources/{path}"), content);
    }
    project.write("sources/rootfs.tar", small_rootfs());
    project.write("sources/veridiff.yaml", MANIFEST);
    project.commit("sources/repo", &[("README", "hello\n"), ("한글 .wh.name", "odd\n")]);
    project
}

fn bundle(project: &Project, manifest: &str, engine: &str) -> Vec<u8> {
    succeeds(project.veridiff().args(["bundle", manifest, "--output", "tasks.tar", "--engine", engine]));
    fs::read(project.path("tasks.tar")).unwrap()
}

fn forget(project: &Project, folder: &str) {
    fs::remove_dir_all(project.path(folder)).unwrap();
}

#[track_caller]
fn assert_all_complete(run: &Run, trials: usize) {
    assert_eq!((run.code, run.results.len()), (Some(0), trials), "{}\n{}", run.stdout, run.stderr);
}

fn a_bundle_runs_with_its_sources_and_cache_gone(engine: &str) {
    let project = sources(engine);
    let commit = crate::common::git(&project.path("sources/repo"), &["rev-parse", "HEAD"]);
    bundle(&project, "sources/veridiff.yaml", "embedded");
    forget(&project, "sources");
    forget(&project, "cache");
    let run = run_file(&project, "tasks.tar", engine, &[]);
    assert_all_complete(&run, 4);
    assert_eq!(run.result("solver")["base"], commit);
}

#[test]
fn the_same_inputs_give_the_same_bytes_elsewhere_and_later() {
    let project = sources("embedded");
    let first = bundle(&project, "sources/veridiff.yaml", "embedded");
    forget(&project, "cache");
    // Long enough for any time of a file to differ.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    succeeds(Command::new("cp").arg("-r").arg(project.path("sources")).arg(project.path("moved")));
    assert_eq!(sum(&first), sum(&bundle(&project, "moved/veridiff.yaml", "embedded")));
    let here = project.path("").display().to_string();
    assert!(memchr::memmem::find(&first, here.as_bytes()).is_none(), "the bundle names {here}");
    assert!(
        succeeds(Command::new("tar").arg("-tf").arg(project.path("tasks.tar"))).starts_with("bundle.json\n")
    );
}

#[test]
fn equal_content_is_stored_once() {
    let project = Project::new("embedded");
    let large = "a line that is in every task\n".repeat(40_000);
    let tasks = ["a", "b", "c"].map(|id| {
        project.write(format!("{id}/large-{id}"), &large);
        json!({ "id": id, "repo": id, "hidden": id, "prompt": "Nothing.", "checks": [{ "run": "true" }] })
    });
    project
        .write("veridiff.yaml", json!({ "agents": { "nop": { "use": "nop" } }, "tasks": tasks }).to_string());
    let said = warns(project.veridiff().args([
        "bundle",
        "veridiff.yaml",
        "-o",
        "tasks.tar",
        "--engine",
        "embedded",
    ]));
    assert!(said.contains("not reproducible"), "{said}");
    assert!(fs::metadata(project.path("tasks.tar")).unwrap().len() < large.len() as u64 * 3 / 2);
}

#[test]
fn no_secret_gets_in() {
    let project = Project::new("embedded");
    project.write("repo/README", "hello\n");
    let bundle_with = |setup: &str| {
        let task = json!({ "id": "t", "repo": "repo", "prompt": "Go.", "setup": setup, "env": { "TOKEN": { "from": "MY_TOKEN" } } });
        project.write(
            "veridiff.yaml",
            json!({ "agents": { "nop": { "use": "nop" } }, "tasks": [task] }).to_string(),
        );
        let mut command = project.veridiff();
        command.env("MY_TOKEN", "tok-0123456789").args([
            "bundle",
            "veridiff.yaml",
            "-o",
            "tasks.tar",
            "--engine",
            "embedded",
        ]);
        command
    };
    for leak in ["echo $TOKEN > $HOME/.netrc", "echo $TOKEN > .env"] {
        is_refused(&mut bundle_with(leak), "holds the value of $MY_TOKEN");
        assert!(!project.path("tasks.tar").exists());
    }
    succeeds(&mut bundle_with("echo $TOKEN && echo used > used"));
    assert!(!text(&fs::read(project.path("tasks.tar")).unwrap()).contains("tok-0123456789"));
}

#[test]
fn a_bundles_run_is_resumed_and_regraded_with_an_empty_cache() {
    let project = sources("embedded");
    bundle(&project, "sources/veridiff.yaml", "embedded");
    forget(&project, "sources");
    let run = run_file(&project, "tasks.tar", "embedded", &["--agent", "solver"]);
    assert_all_complete(&run, 2);

    fs::remove_dir_all(run.trial_file("two", "")).unwrap();
    fs::write(run.folder.join("results.jsonl"), format!("{}\n", run.result("one"))).unwrap();
    forget(&project, "cache");
    let resumed = project
        .veridiff()
        .env("VERIDIFF_CACHE", project.path("other"))
        .arg("resume")
        .arg(&run.folder)
        .output();
    assert_all_complete(&Run::new(resumed.unwrap(), run.folder.clone()), 2);

    forget(&project, "other");
    let regraded = project.veridiff().arg("regrade").arg(&run.folder).args(["--out", "regraded"]).output();
    assert_all_complete(&Run::new(regraded.unwrap(), project.path("regraded")), 2);

    project.write("tasks.tar", include_bytes!("format-1.tar"));
    is_refused(project.veridiff().arg("regrade").arg(&run.folder), "no longer the bundle that was run");
}

#[test]
fn models_points_a_bundle_at_another_server() {
    let project = Project::new("embedded");
    let server = ModelServer::start(CHAT, |_| Answer::text("Nothing to do."));
    project.write("repo/README", "hello\n");
    let manifest = json!({
        "models": { "remote": { "url": "http://127.0.0.1:1/v1", "key_env": "A_KEY_THAT_IS_NOT_SET" } },
        "agents": { "builtin": { "use": "builtin" } },
        "tasks": [{ "id": "t", "repo": "repo", "prompt": "Say nothing.", "checks": [{ "file": "answer" }] }],
    });
    project.write("veridiff.yaml", manifest.to_string());
    bundle(&project, "veridiff.yaml", "embedded");
    project.write("models.yaml", json!({ "models": { "local": server.model() } }).to_string());
    let run = run_file(&project, "tasks.tar", "embedded", &["--models", "models.yaml"]);
    run.assert_verdict("t", "failed");
    assert_eq!(run.result("t")["model"], "local");
    assert!(server.requests()[0].mentions("Say nothing."));
}

#[test]
fn a_bundle_of_format_1_still_runs_compressed_and_offline() {
    let project = Project::new("embedded");
    project.write("old.tar.gz", gzip(include_bytes!("format-1.tar")));
    let mut offline = Command::new("unshare");
    offline.args([
        "--map-current-user",
        "--net",
        EXE,
        "run",
        "old.tar.gz",
        "--engine",
        "embedded",
        "--out",
        "run",
    ]);
    let output = offline.current_dir(project.path("")).env("VERIDIFF_CACHE", project.path("cache")).output();
    let run = Run::new(output.unwrap(), project.path("run"));
    assert_all_complete(&run, 1);
    assert!(run.stderr.contains("not reproducible"), "{}", run.stderr);
}
