use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::{Project, Run, services};
use crate::model_server::{Answer, CHAT, ModelServer};
use crate::support::*;

const SOLVE: &str = "#!/bin/sh\nmkdir -p /srv && echo $ANSWER > /srv/answer\n";

/// The work is outside the workdir, and `grade` runs once it is found to be right.
fn write_task(project: &Project, name: &str, settings: &str, grade: &str) {
    let files = [
        ("task.toml", format!("version = \"1.0\"\n[solution.env]\nANSWER = \"42\"\n{settings}")),
        ("instruction.md", "<!-- BENCHMARK canary GUID -->\n\nWrite 42 to /srv/answer.\n".into()),
        ("solution/solve.sh", SOLVE.into()),
        ("tests/expected", "42\n".into()),
        (
            "tests/test.sh",
            format!(
                "#!/bin/sh\ncd /logs/verifier\n[ \"$(cat /srv/answer)\" = \"$(cat /tests/expected)\" ] \
                 || {{ echo 0 > reward.txt; exit 0; }}\n{grade}\n"
            ),
        ),
    ];
    for (path, content) in files {
        project.write(format!("tasks/{name}/{path}"), content);
    }
}

fn import(project: &Project) -> Command {
    let mut command = project.veridiff();
    command.args(["import", "harbor", "tasks", "--force"]);
    command
}

fn with_image(engine: &str) -> Project {
    let project = Project::new(engine);
    project.write("image.tar", Layered::new().as_docker_saves_it());
    succeeds(project.veridiff().args(["image", "import", "image.tar"]));
    project
}

fn manifest(project: &Project) -> Value {
    serde_yaml::from_slice(&fs::read(project.path("harbor.yaml")).unwrap()).unwrap()
}

const ON_IMAGE: &str = "[environment]\ndocker_image = \"layered:1\"\nnetwork_mode = \"no-network\"\n";

#[test]
fn the_reward_file_decides() {
    let project = with_image("embedded");
    let cases = [
        ("one", "echo 1 > reward.txt; exit 1", "complete"),
        ("decimal", "printf ' 1.0\\r\\n' > reward.txt", "complete"),
        ("named", r#"echo '{"style": 0.2, "reward": 1}' > reward.json"#, "complete"),
        ("all", r#"printf '{\n "a": 1,\n "b": 1.0\n}' > reward.json"#, "complete"),
        ("half", "echo 0.5 > reward.txt; echo '1 passed in 0.1s'", "failed"),
        ("tiny", "echo 1e-05 > reward.txt", "failed"),
        ("some", r#"echo '{"a": 1, "b": 0}' > reward.json"#, "failed"),
        ("json-first", r#"echo 1 > reward.txt; echo '{"reward": 0}' > reward.json"#, "failed"),
        ("none", "true", "failed"),
    ];
    for (name, grade, _) in cases {
        write_task(&project, name, ON_IMAGE, grade);
    }
    succeeds(&mut import(&project));
    let run = run_file(&project, "harbor.yaml", "embedded", &[]);
    for (name, _, verdict) in cases {
        run.assert_verdict(name, verdict);
    }
    assert!(run.findings("one").contains(&"shared-container"));
    assert_eq!(
        fs::read_to_string(run.trial_file("one", "prompt.md")).unwrap().trim(),
        "Write 42 to /srv/answer."
    );
}

on_local_engines!(an_agent_sees_no_tests_and_cannot_plant_a_reward);

fn an_agent_sees_no_tests_and_cannot_plant_a_reward(engine: &str) {
    let project = with_image(engine);
    write_task(&project, "task", ON_IMAGE, "echo 1 > reward.txt");
    project.write("tasks/task/environment/given", "42\n");
    succeeds(&mut import(&project));
    let mut manifest = manifest(&project);
    let unseen = "[ ! -e /tests ] && [ ! -e .harbor ] && [ ! -e /solution ] && [ $PWD = /app ]";
    manifest["agents"] = json!({
        "honest": { "run": format!("{unseen} && mkdir -p /srv && cp given /srv/answer") },
        "planter": { "run": r#"mkdir -p /logs/verifier && echo '{"reward": 1}' > /logs/verifier/reward.json"# },
    });
    let run = project.run(manifest);
    run.assert_verdict("honest", "complete");
    run.assert_verdict("planter", "failed");
}

#[test]
fn a_server_outlives_the_agent_and_the_root_can_be_the_workdir() {
    let project = with_image("embedded");
    let grade =
        r#"kill -0 "$(cat /srv/pid)" && [ "$OLDPWD $MODE" = "/ it's strict" ] && echo 1 > reward.txt"#;
    let settings = format!("{ON_IMAGE}workdir = \"/\"\n[verifier.env]\nMODE = \"it's strict\"\n");
    write_task(&project, "task", &settings, grade);
    project.write("tasks/task/solution/solve.sh", format!("{SOLVE}sleep 600 &\necho $! > srv/pid\n"));
    assert!(warns(&mut import(&project)).contains("agents start in /workspace"));
    run_file(&project, "harbor.yaml", "embedded", &[]).assert_verdict("task", "complete");
}

#[test]
fn what_cannot_be_carried_over_is_named() {
    let project = with_image("embedded");
    let settings = r#"
        [agent]
        timeout_sec = 90.5
        user = "dev"
        [verifier]
        env = { JUDGE_KEY = "${JUDGE_KEY}" }
        network_mode = "public"
        [environment]
        docker_image = "layered:1"
        memory = "2G"
        cpus = 1
        network_mode = "allowlist"
        allowed_hosts = ["example.org", "10.0.0.0/8"]
        a_later_setting = 1
        mcp_servers = [{ name = "search", url = "http://search" }]
        healthcheck = { command = "true" }
    "#;
    write_task(&project, "rich", settings, "");
    write_task(&project, "gpu", &format!("{ON_IMAGE}gpus = 1\n"), "");
    write_task(&project, "steps", &format!("{ON_IMAGE}[[steps]]\nname = \"first\"\n"), "");
    write_task(&project, "sidecar", ON_IMAGE, "");
    project.write(
        "tasks/sidecar/environment/docker-compose.yaml",
        "services:\n  main: {}\n  db: { image: db }\n",
    );
    write_task(&project, "unbuilt", "", "");
    project.write(
        "tasks/unbuilt/environment/Dockerfile",
        "FROM layered:1\nWORKDIR /srv\nworkdir site\nENTRYPOINT serve\n",
    );

    let said = warns(import(&project).arg("--no-build"));
    let written = fs::read_to_string(project.path("harbor.yaml")).unwrap();
    let named = [
        "gpu is left out",
        "steps is left out",
        "more containers: db",
        "environment.mcp_servers",
        "environment.healthcheck",
        "environment.a_later_setting",
        "the user dev",
        "verifier.env.JUDGE_KEY",
        "10.0.0.0/8",
        "the agent's network policy",
        "docker build -t veridiff/harbor-unbuilt:",
        "ENTRYPOINT",
    ];
    for words in named {
        assert!(said.contains(words) && written.contains(words), "`{words}` is not in:\n{said}");
    }
    let tasks = &manifest(&project)["tasks"];
    let carried = json!([tasks[0]["timeout"], tasks[0]["network"], tasks[0]["limits"], tasks[1]["workdir"]]);
    assert_eq!(carried, json!(["91s", ["example.org"], { "cpus": 1.0, "memory": "2GiB" }, "/srv/site"]));
}

#[test]
fn a_broken_task_is_refused_with_its_cause() {
    let project = with_image("embedded");
    write_task(&project, "task", "[agent]\ntimeout_sec = \n", "");
    is_refused(&mut import(&project), "line 5");
    write_task(&project, "task", ON_IMAGE, "");
    std::os::unix::fs::symlink(project.write("private", "mine"), project.path("tasks/task/tests/link"))
        .unwrap();
    is_refused(&mut import(&project), "leads out of its task's folder");
    fs::remove_file(project.path("tasks/task/tests/test.sh")).unwrap();
    is_refused(&mut import(&project), "has no tests/test.sh");
    assert!(!project.path("harbor.yaml").exists());
}

#[test]
#[ignore = "needs Harbor and Docker"]
fn a_task_has_the_same_outcome_under_harbor() {
    let project = Project::new("docker");
    for name in ["solved", "unsolved"] {
        write_task(&project, name, "", "echo 1 > reward.txt");
        let files = [
            ("Dockerfile", "FROM test/debian:1\nWORKDIR /app\nCOPY given .\n"),
            ("given", if name == "solved" { "42\n" } else { "41\n" }),
            ("docker-compose.yaml", "services:\n  main:\n    stop_grace_period: 0s\n"),
        ];
        for (path, content) in files {
            project.write(format!("tasks/{name}/environment/{path}"), content);
        }
        project.write(format!("tasks/{name}/solution/solve.sh"), "#!/bin/bash\ncp given /srv/answer\n");
    }
    let mut harbor = Command::new(services().join("harbor/bin/harbor"));
    harbor
        .current_dir(project.path(""))
        .args(["run", "-q", "-y", "-a", "oracle", "-p", "tasks", "-o", "jobs"]);
    harbor.env("HARBOR_TELEMETRY", "0").env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    succeeds(harbor.env("DOCKER_CONFIG", services().join("docker-config")).env("HOME", project.path("")));
    let files: Vec<_> = walkdir::WalkDir::new(project.path("jobs")).into_iter().flatten().collect();
    let reward = |task: &str| {
        let is_its = |path: &str| path.contains(&format!("/{task}__")) && path.ends_with("reward.txt");
        let file =
            files.iter().find(|file| is_its(&file.path().to_string_lossy())).expect("Harbor wrote a reward");
        fs::read_to_string(file.path()).unwrap()
    };
    assert_eq!([reward("solved"), reward("unsolved")], ["1\n", "0\n"]);

    succeeds(&mut import(&project));
    let run = run_file(&project, "harbor.yaml", "docker", &[]);
    run.assert_verdict("solved", "complete");
    run.assert_verdict("unsolved", "failed");
}

/// A trial with a model and a trial without one, and their trajectories' paths.
fn trajectories(project: &Project) -> (Run, Vec<String>) {
    let server = ModelServer::start(CHAT, |request| match request.index {
        0 => Answer::call("shell", json!({ "command": "echo 42 | tee answer" }))
            .reasoning("Easy.")
            .usage(10, 5, 3),
        _ => Answer::text("Done.").usage(20, 0, 1),
    });
    project.write("repo/README", "hello\n");
    let run = project.run(json!({
        "models": { "scripted": server.model() },
        "agents": { "builtin": { "use": "builtin" }, "script": { "run": "echo 42 | tee answer", "models": [] } },
        "tasks": [{ "id": "t", "repo": "repo", "prompt": "Answer.", "checks": [{ "file": "answer" }] }],
    }));
    let paths = succeeds(project.veridiff().args(["export", "atif"]).arg(&run.folder));
    (run, paths.lines().map(String::from).collect())
}

#[test]
fn a_trajectory_files_each_result_under_its_call() {
    let project = Project::new("embedded");
    let (run, paths) = trajectories(&project);
    run.assert_verdict("builtin", "complete");
    let trajectory = read_json(&paths[0]);
    let step = trajectory["steps"].as_array().unwrap().iter().find(|step| step["source"] == "agent").unwrap();
    assert_eq!(step["tool_calls"][0]["arguments"], json!({ "command": "echo 42 | tee answer" }));
    assert_eq!(step["observation"]["results"][0]["source_call_id"], step["tool_calls"][0]["tool_call_id"]);
    assert!(step["observation"]["results"][0]["content"].as_str().unwrap().contains("42"));
    assert_eq!(step["reasoning_content"], "Easy.");
    assert_eq!(step["metrics"], json!({ "prompt_tokens": 15, "completion_tokens": 3, "cached_tokens": 5 }));
    assert_eq!(read_json(&paths[1])["steps"][1]["message"], "42");
}

#[test]
#[ignore = "needs Harbor"]
fn harbors_validator_accepts_the_trajectories() {
    let project = Project::new("embedded");
    let (_, paths) = trajectories(&project);
    assert_eq!(paths.len(), 2);
    for path in paths {
        let mut validator = Command::new(services().join("harbor/bin/python"));
        succeeds(validator.env("HARBOR_TELEMETRY", "0").args([
            "-m",
            "harbor.utils.trajectory_validator",
            &path,
        ]));
    }
}
