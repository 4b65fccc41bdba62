//! The conformance suite: what every engine promises of a sandbox.
//!
//! Each agent asserts from the inside, under `sh -ex`, and writes `ok` only if all holds.

#[macro_use]
mod common;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use common::{EXE, Project, Run, git};
use serde_json::{Value, json};

on_every_engine!(
    an_agent_sees_its_clone_and_nothing_of_the_host,
    nothing_of_an_earlier_trial_is_left,
    no_later_commit_can_be_read,
    every_process_is_dead_before_the_capture,
    commands_have_no_privileges,
    what_setup_leaves_is_there_and_not_in_the_diff,
);
on_local_engines!(
    no_one_sees_what_a_baselines_checks_wrote,
    a_failing_setup_is_an_error_and_other_tasks_go_on,
    secrets_are_never_stored,
    logs_mask_a_models_key_and_are_parsed_unmasked
);
on_other_daemons!(
    an_agent_sees_its_clone_and_nothing_of_the_host,
    nothing_of_an_earlier_trial_is_left,
    no_later_commit_can_be_read,
    every_process_is_dead_before_the_capture,
    commands_have_no_privileges,
    what_setup_leaves_is_there_and_not_in_the_diff,
    no_one_sees_what_a_baselines_checks_wrote,
    a_failing_setup_is_an_error_and_other_tasks_go_on,
    secrets_are_never_stored,
    logs_mask_a_models_key_and_are_parsed_unmasked,
    as_an_ordinary_user,
);

fn asserting(script: &str) -> Value {
    json!({ "run": ["sh", "-exc", format!("no() {{ if \"$@\"; then exit 1; fi; }}\n{script}\necho ok > ok")] })
}

/// One task on `repo`, which is complete once `ok` exists.
fn manifest(agent: Value, mut task: Value) -> Value {
    let defaults =
        json!({ "repo": "repo", "image": "$IMAGE", "prompt": "Look around.", "checks": [{ "file": "ok" }] });
    task["id"] = json!("task");
    json!({ "agents": { "agent": agent }, "defaults": defaults, "tasks": [task] })
}

fn project(engine: &str) -> Project {
    let project = Project::new(engine);
    project.commit("repo", &[("README", "A repository.\n"), ("src/main.txt", "main\n")]);
    project
}

fn changed_paths(run: &Run) -> Vec<&str> {
    let changes = run.result("task")["changes"].as_array().unwrap();
    changes.iter().map(|change| change["path"].as_str().unwrap()).collect()
}

fn an_agent_sees_its_clone_and_nothing_of_the_host(engine: &str) {
    let project = project(engine);
    project.write("elsewhere/private.txt", "the runner's own");
    project.write("notes/GUIDE.md", "injected\n");
    project.write("data/table.csv", "1,2\n");
    let host = project.path("");
    let agent = asserting(&format!(
        r#"
        test "$(pwd -P) $PWD $VERIDIFF_WORKSPACE" = "/srv/code /srv/code /srv/code"
        test "$(cat README)" = "A repository."
        test -z "$(git status --porcelain)$(git remote)"
        no test -e {host}
        no grep -rq {host} .git
        test -z "$NOT_NAMED"
        test "$DEBUG $VERIDIFF_TASK $HOME" = "1 task /veridiff/home"
        test "$(ls -A "$VERIDIFF_INJECT")" = GUIDE.md
        test "$(head -n 1 "$VERIDIFF_PROMPT_FILE")" = "Look around."
        test "$(cat /data/table.csv)" = 1,2
        no touch /data/new
        no read -r line
        echo changed > README
        git mv src lib
        git commit -qam "An agent can commit"
        echo seen > /dev/stderr
        "#,
        host = host.display()
    ));
    let task = json!({ "workdir": "/srv/code", "env": { "DEBUG": 1 }, "inject": ["notes/GUIDE.md"], "mounts": ["data:/data"] });
    let run = project.run_with(manifest(agent, task), |runner| {
        runner.current_dir(project.path("elsewhere")).env("NOT_NAMED", "leaked").env("PWD", "/stale");
    });
    run.assert_verdict("task", "complete");
    assert_eq!(changed_paths(&run), ["README", "lib/main.txt", "ok", "src/main.txt"]);
    assert_eq!(git(&project.path("repo"), &["status", "--porcelain"]), "");
    assert_eq!(git(&project.path("repo"), &["rev-list", "--count", "HEAD"]), "1");
    assert_eq!(fs::read_dir(project.path("elsewhere")).unwrap().count(), 1);
    assert_eq!(fs::read_dir(project.path("cache/tmp")).unwrap().count(), 0);
}

fn nothing_of_an_earlier_trial_is_left(engine: &str) {
    let project = project(engine);
    let agent = asserting(
        r#"
        for folder in "$HOME" "$VERIDIFF_INJECT" /tmp /dev/shm "${VERIDIFF_DONE%/*}"; do
            test -z "$(ls -A "$folder")"
            echo left > "$folder/left"
        done
        no test -e ok
        test -z "$(git branch --list left)"
        git branch left
        echo "session $VERIDIFF_SESSION"
        "#,
    );
    let run = project.run_with(manifest(agent, json!({})), |runner| {
        runner.args(["--attempts", "2", "--jobs", "1"]);
    });
    let logs = run.results.iter().map(|result| {
        let log =
            fs::read_to_string(run.folder.join(result["dir"].as_str().unwrap()).join("agent.log")).unwrap();
        assert_eq!(result["verdict"], "complete", "{log}");
        log.lines().find(|line| line.starts_with("session ")).unwrap().to_string()
    });
    let sessions: Vec<_> = logs.collect();
    assert_ne!(sessions[0], sessions[1]);
}

fn no_later_commit_can_be_read(engine: &str) {
    let project = project(engine);
    let base = project.commit("repo", &[("second", "kept\n")]);
    let later = project.commit("repo", &[("answer", "the future's fix\n")]);
    git(&project.path("repo"), &["tag", "-a", "v2", "-m", "the future's tag"]);
    git(&project.path("repo"), &["gc", "-q"]);
    project.write("hidden/secret_test.txt", "the future's test\n");
    let agent = asserting(&format!(
        r#"
        test "$(git rev-parse HEAD) $(git rev-list --all --count)" = "{base} 2"
        no git cat-file -e {later}
        git cat-file --batch-all-objects --batch > /tmp/objects
        no grep -aq "future" /tmp/objects
        no grep -rq {later} .git
        test -z "$(find /workspace /veridiff /tmp -name secret_test.txt -o -name answer)"
        "#
    ));
    let run = project.run(manifest(agent, json!({ "rev": base, "hidden": "hidden" })));
    run.assert_verdict("task", "complete");
    assert_eq!(run.result("task")["base"], base);
}

fn every_process_is_dead_before_the_capture(engine: &str) {
    let project = project(engine);
    // If it outlived the agent, the two files would be captured at different counts.
    let daemon = "setsid sh -c 'trap \"\" TERM HUP; while :; do echo >> first; echo >> second; done' & \
        until test -s second; do :; done; echo ok > ok";
    let mut manifest = manifest(json!({ "run": daemon }), json!({ "timeout": "3s" }));
    manifest["agents"]["overruns"] = json!({ "run": format!("{daemon}; trap '' TERM; sleep 600") });
    let run = project.run(manifest);
    run.assert_verdict("agent", "complete");
    run.assert_verdict("overruns", "partial");
    assert!(run.findings("overruns").contains(&"cut-off"));
    for agent in ["agent", "overruns"] {
        let patch = run.trial_file(agent, "patch.diff");
        let counts = git(&project.path("repo"), &["apply", "--numstat", patch.to_str().unwrap()]);
        let lines = |file| {
            counts.lines().find(|it| it.ends_with(file)).unwrap().split('\t').next().unwrap().parse::<u64>()
        };
        assert!(lines("first").unwrap() - lines("second").unwrap() <= 1, "{counts}");
    }
}

const UNPRIVILEGED: &str = r#"
    grep -q '^CapEff:.0*$' /proc/self/status
    grep -q '^CapPrm:.0*$' /proc/self/status
    grep -q '^NoNewPrivs:.1$' /proc/self/status
    grep -q '^Seccomp:.2$' /proc/self/status
    no unshare --user true
    no mount -t tmpfs none /tmp
    no mknod /tmp/device c 1 3
    no test -w /proc/sys/kernel/hostname
    no test -w /proc/sysrq-trigger
    no test -s /proc/kcore
    test -z "$(cat /proc/timer_list)$(ls /sys/firmware)$(find /dev -type b)"
    no test -e /var/run/docker.sock
    no touch /veridiff/guest/veridiff
    no cat /proc/1/environ
    no sh -c 'echo > /proc/1/fd/1'
    no sh -c 'echo > /dev/tty'
    kill -KILL 1 || true
    "#;

#[test]
fn embedded_refuses_system_calls_that_need_no_privilege() {
    let mut refused = vec![libc::SYS_add_key, libc::SYS_keyctl, libc::SYS_get_mempolicy, libc::SYS_kcmp];
    #[cfg(target_arch = "x86_64")]
    refused.push(libc::SYS_ustat);
    let script = format!(
        "import ctypes, errno\n\
         call = ctypes.CDLL(None, use_errno=True).syscall\n\
         for n in {refused:?}: assert (call(n, -1, 0, 0, 0, 0), ctypes.get_errno()) == (-1, errno.EPERM), n\n\
         assert call({}) > 0",
        libc::SYS_getpid
    );
    let agent = asserting(&format!("python3 -c '{script}'"));
    project("embedded").run(manifest(agent, json!({}))).assert_verdict("task", "complete");
}

fn commands_have_no_privileges(engine: &str) {
    let project = project(engine);
    let mut script = UNPRIVILEGED.to_string();
    if engine != "kubernetes" {
        // A pod has an interface, which its network policy closes; tests/kubernetes tries that.
        script += "test -z \"$(sed 1d /proc/net/route)\"; getent hosts localhost; ";
    }
    if common::image(engine) == "host" {
        script += "no touch /usr/new; no test -e /etc/shadow; no test -e /root; test -z \"$(ls /home)\"";
    }
    project.run(manifest(asserting(&script), json!({}))).assert_verdict("task", "complete");
}

fn what_setup_leaves_is_there_and_not_in_the_diff(engine: &str) {
    let project = project(engine);
    let setup = "set -e; mkdir -p /opt/tool ~/.config; head -c 2000000 /dev/zero > /opt/tool/large; \
        head -c 16 /dev/urandom | od -An -tx1 > ~/.config/built; echo generated > generated; rm src/main.txt; \
        rm /etc/os-release; ln -s large /opt/tool/link; mkdir -m 700 private; touch private/key";
    let is_there = "test -s /opt/tool/link && test -s ~/.config/built && test -s generated \
        && test ! -e src/main.txt && test ! -e /etc/os-release && test $(stat -c %a private) = 700";
    let task = json!({ "setup": setup, "checks": [{ "run": format!("{is_there} && test -e ok") }] });
    let agent =
        asserting(&format!("{is_there} || exit 1; touch ~/.config/mine; echo built $(cat ~/.config/built)"));
    let built = |run: Run| {
        run.assert_verdict("task", "complete");
        assert_eq!(changed_paths(&run), ["ok"]);
        run.agent_log("task").lines().find(|line| line.starts_with("built")).unwrap().to_string()
    };
    let manifest = manifest(agent, task);
    assert_eq!(built(project.run(&manifest)), built(project.run(&manifest)), "`setup` ran twice");
}

fn a_failing_setup_is_an_error_and_other_tasks_go_on(engine: &str) {
    let project = project(engine);
    let mut manifest = manifest(asserting("true"), json!({ "setup": "echo no such package; exit 7" }));
    manifest["tasks"].as_array_mut().unwrap().push(json!({ "id": "sound" }));
    let run = project.run(manifest);
    run.assert_verdict("task", "error");
    run.assert_verdict("sound", "complete");
    let reason = run.result("task")["reason"].as_str().unwrap();
    assert!(reason.contains("status 7") && reason.contains("no such package"), "{reason}");
    assert_eq!(run.code, Some(3));
}

fn no_one_sees_what_a_baselines_checks_wrote(engine: &str) {
    let project = project(engine);
    let is_clean = "test \"$(cat README src/main.txt)$(ls -A /tmp/left /dev/shm/left ~/left 2> /dev/null)\" = 'A repository.\nmain'";
    let writes = [
        "true",
        "true",
        "echo 'a repository.' > README",
        "rm src/main.txt",
        "touch /tmp/left",
        "touch /dev/shm/left",
        "touch ~/left",
        "chmod 555 /",
        "chmod 500 /dev/shm",
        "echo '# left' >> /etc/hosts",
        "true",
    ];
    let task = |(number, write)| {
        let run = format!("{is_clean} && test $VERIDIFF_TASK = task{number} && {write}");
        json!({ "id": format!("task{number}"), "checks": [{ "run": run }] })
    };
    let agent = json!({ "run": format!("{is_clean} && echo $KEY && echo ${{#KEY}} | grep 18 > ok"), "env": { "KEY": { "from": "HOST_KEY" } } });
    let mut manifest = manifest(agent, json!({}));
    manifest["tasks"] = writes.into_iter().enumerate().map(task).collect();
    let run = project.run_with(manifest, |runner| {
        runner.args(["--jobs", "1"]).env("HOST_KEY", "s3cret-of-an-agent");
    });
    assert_eq!(run.results.len(), writes.len());
    for result in &run.results {
        assert_eq!(result["checks"][1]["before"], true, "{result:#}");
        let folder = run.folder.join("trials").join(result["trial"].as_str().unwrap());
        assert!(fs::read_to_string(folder.join("patch.diff")).unwrap().contains("+++ b/ok"), "{result:#}");
        assert!(!fs::read_to_string(folder.join("agent.log")).unwrap().contains("s3cret"));
    }
    let log = fs::read_to_string(run.folder.join("debug.log")).unwrap();
    assert_eq!(log.matches("the baseline's sandbox is as it was").count(), 3);
    assert_eq!(fs::read_dir(project.path("cache/tmp")).unwrap().count(), 0);
}

#[test]
fn an_agent_finds_no_port_taken_by_a_baselines_checks() {
    let serve = "python3 -c 'import socket; s = socket.socket(); s.bind((\"127.0.0.1\", 8000)); s.listen(); \
        c = socket.create_connection((\"127.0.0.1\", 8000)); s.accept()[0].close(); c.close()'";
    let task = json!({ "checks": [{ "run": format!("{serve} && test -s ok") }] });
    project("embedded").run(manifest(asserting(serve), task)).assert_verdict("task", "complete");
}

fn secrets_are_never_stored(engine: &str) {
    let project = project(engine);
    let agent =
        asserting(r#"test ${#TOKEN} = 17; echo "$TOKEN" | tee "$VERIDIFF_INJECT/stray" "$VERIDIFF_GIVE_UP""#);
    let task = json!({ "env": { "TOKEN": { "from": "HOST_TOKEN" } }, "setup": "env", "checks": [{ "run": "env; cat ok" }] });
    let run = project.run_with(manifest(agent, task), |runner| {
        runner.env("HOST_TOKEN", "s3cret-of-a-host!");
    });
    run.assert_verdict("task", "complete");
    assert!(run.agent_log("task").contains("[redacted]"));
    let found = Command::new("grep").arg("-rl").arg("s3cret-of").arg(project.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");
    assert!(!format!("{}{}", run.stdout, run.stderr).contains("s3cret-of"));
}

fn logs_mask_a_models_key_and_are_parsed_unmasked(engine: &str) {
    let project = project(engine);
    let test = "import os, unittest\nclass T(unittest.TestCase):\n  def test_postgres_url(self): assert os.path.exists('ok')";
    project.commit("repo", &[("settings", "sk-0123456789\n"), ("test_url.py", test)]);
    let check = json!({ "run": "python3 -m unittest -v", "goals": ["test_postgres_url"] });
    let task = json!({ "env": { "PASSWORD": { "from": "HOST_PASSWORD" } }, "checks": [check] });
    let mut manifest = manifest(json!({ "run": "cat settings; echo ok > ok" }), task);
    manifest["models"] = json!({ "unasked": { "url": "http://localhost", "key_env": "HOST_KEY" } });
    let run = project.run_with(manifest, |runner| {
        runner.env("HOST_PASSWORD", "postgres").env("HOST_KEY", "sk-0123456789");
    });
    run.assert_verdict("task", "complete");
    assert_eq!(run.agent_log("task"), "[redacted]\n");
}

#[test]
#[ignore = "needs root"]
fn a_repository_of_another_user_is_cloned() {
    let project = project("embedded");
    assert!(
        Command::new("chown").args(["-R", "65534"]).arg(project.path("repo")).status().unwrap().success()
    );
    project.run(manifest(asserting("git status"), json!({}))).assert_verdict("task", "complete");
}

#[test]
fn an_ordinary_user_gets_the_same_embedded_sandbox() {
    as_an_ordinary_user("embedded");
}

#[test]
#[ignore = "needs Docker"]
fn an_ordinary_user_gets_the_same_docker_sandbox() {
    as_an_ordinary_user("docker");
}

fn as_an_ordinary_user(engine: &str) {
    let project = project(engine);
    // Enough files for Docker to use an overlay, not a copy.
    for number in 0..300 {
        project.write(format!("repo/many/{number}"), "file\n");
    }
    project.commit("repo", &[]);
    let script = format!(
        "{UNPRIVILEGED} whoami; test -s /opt/tool; touch ~/built /tmp/file; git mv src lib; git commit -qm moved; \
         mkdir -p closed/in; echo text > closed/in/file; chmod 0 closed/in/file closed/in closed"
    );
    let task = json!({ "setup": "echo tool > /opt/tool; touch ~/built; mkdir made; touch made/file" });
    let (command, folder) = project.run_command(manifest(asserting(&script), task));

    let me = fs::metadata(project.path("")).unwrap();
    let user = if me.uid() == 0 { 65534 } else { me.uid() };
    // The build folder may be closed to other users.
    fs::copy(EXE, project.path("veridiff")).unwrap();
    fs::set_permissions(project.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let mut runner = Command::new("sh");
    runner
        .args(["-c", "exec ./veridiff \"$@\"", "sh"])
        .args(command.get_args())
        .current_dir(project.path(""));
    runner.env("VERIDIFF_CACHE", project.path("cache")).env("HOME", project.path(""));
    runner.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if me.uid() == 0 {
        assert!(
            Command::new("chown").args(["-R", "65534"]).arg(project.path("")).status().unwrap().success()
        );
        let group = || fs::metadata(common::socket_of(engine)).unwrap().gid();
        runner.uid(user).gid(if engine == "embedded" { user } else { group() });
    }
    let run = Run::new(runner.output().unwrap(), folder);

    run.assert_verdict("task", "complete");
    assert_eq!(changed_paths(&run), ["closed/in/file", "lib/main.txt", "ok", "src/main.txt"]);
    let mut others = Command::new("find");
    let others = others.arg(project.path("")).args(["!", "-uid", &user.to_string()]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&others.stdout), "");
    assert_eq!(fs::read_dir(project.path("cache/tmp")).unwrap().count(), 0);
}
