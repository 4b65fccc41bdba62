//! Kills, interrupts, rivals, full disks and damaged caches.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::{EXE, Project};
use crate::gate::{self, Runner, assert_nothing_is_left, wait_until};
use crate::{assert_exit, assert_says, count, finish, project, veridiff};

on_local_engines!(
    resume_after_a_kill_loses_and_repeats_nothing,
    an_interrupt_leaves_nothing_behind,
    two_runs_share_a_cache,
    a_corrupt_cache_is_rebuilt,
);

/// Returns once `t0` and `t1` are finished and the agent of `t2` is at work.
fn start_and_get_halfway(project: &Project) -> Runner {
    let (mut command, _) = project.run_command(gate::manifest(project, 4));
    gate::open(project, "t0");
    gate::open(project, "t1");
    let runner = Runner::start(command.args(["--jobs", "1"]));
    wait_until("the third agent works", || gate::finished(project) == 2 && gate::agent_is_alive(project));
    runner
}

fn resume_after_a_kill_loses_and_repeats_nothing(engine: &str) {
    let project = project(engine);
    let runner = start_and_get_halfway(&project);
    let rival = veridiff(&project, &["resume", "run-0"], "run-0");
    assert_exit(&rival, 2);
    assert_says(&rival.stderr, &["another veridiff is writing"]);
    drop(runner);
    wait_until("the orphaned agent ends", || !gate::agent_is_alive(&project));

    // As if the kill had come halfway through the second line.
    let results = project.path("run-0/results.jsonl");
    let before = fs::read_to_string(&results).unwrap();
    fs::write(&results, &before[..before.len() - 40]).unwrap();
    project.commit("repo", &[("later", "A commit that the run must not see.\n")]);
    gate::open(&project, "all");
    let resumed = veridiff(&project, &["resume", "run-0"], "run-0");

    assert_exit(&resumed, 0);
    assert!(fs::read_to_string(&results).unwrap().starts_with(&before), "a finished trial changed");
    let distinct = |field: &str| resumed.results.iter().map(|result| &result[field]).collect::<HashSet<_>>();
    assert_eq!((count(&resumed, "complete"), distinct("trial").len(), distinct("base").len()), (4, 4, 1));
    let record: Value = serde_json::from_slice(&fs::read(project.path("run-0/run.json")).unwrap()).unwrap();
    for task in ["t0", "t3"] {
        assert_eq!(record["pins"]["tasks"][task]["commit"], resumed.result(task)["base"]);
    }
    assert_nothing_is_left(&project, engine);
}

fn an_interrupt_leaves_nothing_behind(engine: &str) {
    for signal in [Signal::INT, Signal::TERM] {
        let project = project(engine);
        let runner = start_and_get_halfway(&project);
        runner.signal(signal);
        let run = runner.wait(&project, "run-0");
        assert_exit(&run, 130);
        assert_eq!((run.results.len(), count(&run, "complete")), (2, 2));
        assert_says(&run.stdout, &["2 not run"]);
        assert_says(&run.stderr, &["veridiff resume"]);
        assert_nothing_is_left(&project, engine);
    }
}

#[test]
fn a_run_goes_on_when_the_processes_that_build_its_sandboxes_are_killed() {
    let project = project("embedded");
    let runner = start_and_get_halfway(&project);
    for process in runner.builder_and_idle_keepers() {
        rustix::process::kill_process(process, Signal::KILL).unwrap();
    }
    gate::open(&project, "all");
    assert_eq!(count(&runner.wait(&project, "run-0"), "complete"), 4);
    assert_nothing_is_left(&project, "embedded");
}

#[test]
#[ignore = "needs Docker"]
fn resume_keeps_to_the_image_that_a_moved_tag_named() {
    let docker = |arguments: &[&str]| {
        assert!(Command::new("docker").args(arguments).output().unwrap().status.success())
    };
    let project = project("docker");
    let tag = format!("test/moving:{}", std::process::id());
    let mut manifest = gate::manifest(&project, 2);
    manifest["defaults"]["image"] = tag.clone().into();
    manifest["defaults"]["checks"] = json!([{"run": "test -s answer && test ! -e /etc/debian_version"}]);
    manifest["tasks"][1]["setup"] = "test -e /gate/mended".into();
    gate::open(&project, "all");
    docker(&["tag", "test/busybox:1", &tag]);
    let run = project.run(manifest);
    docker(&["tag", "test/debian:1", &tag]);
    gate::open(&project, "mended");
    let resumed = veridiff(&project, &["resume", "run-0"], "run-0");
    docker(&["rmi", &tag]);
    run.assert_verdict("t1", "error");
    assert_exit(&resumed, 0);
}

fn with_setup(project: &Project) -> Value {
    let mut manifest = gate::manifest(project, 2);
    manifest["defaults"]["setup"] = "cat /proc/sys/kernel/random/uuid > $HOME/token".into();
    manifest["agents"]["waiter"]["run"] = "grep -q repository README && tee answer < $HOME/token".into();
    manifest
}

fn two_runs_share_a_cache(engine: &str) {
    let project = project(engine);
    let mut commands = [(); 2].map(|()| project.run_command(with_setup(&project)).0);
    let [first, second] = commands.each_mut().map(Runner::start);
    let runs = [first.wait(&project, "run-0"), second.wait(&project, "run-1")];
    runs.iter().for_each(|run| assert_exit(run, 0));
    let tokens: HashSet<_> =
        runs.iter().flat_map(|run| ["t0", "t1"].map(|task| run.agent_log(task))).collect();
    assert_eq!(tokens.len(), 1, "setup ran more than once");
    assert_nothing_is_left(&project, engine);
}

fn a_corrupt_cache_is_rebuilt(engine: &str) {
    let project = project(engine);
    assert_exit(&project.run(with_setup(&project)), 0);
    let files = walkdir::WalkDir::new(project.path("cache")).into_iter().flatten();
    for (number, file) in files.filter(|entry| entry.file_type().is_file()).enumerate() {
        // Not in place: a file of the cache may be a hard link to the executable.
        fs::remove_file(file.path()).unwrap();
        if number % 3 != 0 {
            fs::File::create(file.path()).unwrap().write_all(b"garbage").unwrap();
        }
    }
    assert_exit(&project.run(with_setup(&project)), 0);
}

#[test]
fn resume_runs_errors_again_and_nothing_else() {
    let project = project("embedded");
    let mut manifest = gate::manifest(&project, 3);
    manifest["tasks"][1]["setup"] = "test -e /gate/mended".into();
    gate::open(&project, "all");
    let run = project.run(manifest);
    assert_exit(&run, 3);
    run.assert_verdict("t1", "error");
    assert_eq!(veridiff(&project, &["resume", "run-0"], "run-0").results.len(), 3);

    gate::open(&project, "mended");
    let resumed = veridiff(&project, &["resume", "run-0"], "run-0");
    assert_exit(&resumed, 0);
    assert_eq!((resumed.results.len(), resumed.result("t0")), (3, run.result("t0")));
}

#[test]
fn a_run_in_which_everything_errs_stops_early_but_broken_tasks_stop_no_others() {
    let project = project("embedded");
    let mut manifest = gate::manifest(&project, 60);
    manifest["defaults"]["rev"] = "no-such-branch".into();
    let hopeless = project.run_with(&manifest, |command| _ = command.args(["--jobs", "2"]));
    assert_exit(&hopeless, 3);
    assert!((1..20).contains(&hopeless.results.len()), "{}", hopeless.stdout);
    assert_says(&hopeless.stderr, &["Stopping early"]);

    let mut manifest = gate::manifest(&project, 8);
    manifest["attempts"] = 5.into();
    (0..7).for_each(|task| manifest["tasks"][task]["rev"] = "no-such-branch".into());
    gate::open(&project, "all");
    let mixed = project.run(manifest);
    assert_eq!((count(&mixed, "error"), count(&mixed, "complete")), (35, 5));
}

/// Runs with `small/` as a tmpfs of `size`, in a mount namespace of its own, then grows it and resumes.
fn a_full_disk_gives_errors_that_resume_mends(engine: &str, size: &str, cache: &str, out: &str) {
    let project = project(engine);
    let manifest = json!({
        "agents": {"writer": {"run": "head -c 300000 /dev/urandom > answer"}},
        "defaults": {"repo": "repo", "prompt": "Answer.", "checks": [{"file": "answer", "min_size": 300000}]},
        "tasks": [{"id": "a"}, {"id": "b"}, {"id": "c"}],
    });
    project.write("veridiff.yaml", manifest.to_string());
    let script = format!(
        r#"mkdir small && mount -t tmpfs -o size={size} tmpfs small || exit
        "$0" run veridiff.yaml --engine {engine} --jobs 1 --out {out}
        echo "the full run exited $?"
        mount -o remount,size=1g small && "$0" resume {out} && cp -R {out} grown"#
    );
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", &script, EXE])
        .env("VERIDIFF_CACHE", cache)
        .env_remove("VERIDIFF_NOTIFY");
    let run = finish(command.current_dir(project.path("")), &project, "grown");
    assert_says(&run.stdout, &["No space left", "the full run exited 3"]);
    assert_exit(&run, 0);
    // Resuming keeps verdicts, so none of these was blamed on the agent.
    assert_eq!((run.results.len(), count(&run, "complete")), (3, 3));
}

#[test]
#[ignore = "needs root, to mount a small filesystem"]
fn the_run_folder_fills_on_embedded() {
    a_full_disk_gives_errors_that_resume_mends("embedded", "600k", "cache", "small/run");
}

#[test]
#[ignore = "needs Docker, and root to mount a small filesystem"]
fn the_run_folder_fills_on_docker() {
    a_full_disk_gives_errors_that_resume_mends("docker", "600k", "cache", "small/run");
}

#[test]
#[ignore = "needs root, to mount a small filesystem"]
fn the_cache_fills() {
    a_full_disk_gives_errors_that_resume_mends("embedded", "200k", "small/cache", "run");
}
