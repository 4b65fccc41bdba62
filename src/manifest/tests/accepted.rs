use std::time::Duration;

use serde_json::json;

use super::{load, task_with};
use crate::manifest::*;

fn task(keys: &str) -> Task {
    load(task_with(keys)).unwrap().tasks.remove(0)
}

fn value(text: &str) -> EnvValue {
    EnvValue::Value(text.into())
}

#[test]
fn scalars_keep_their_text_through_anchors_and_merges() {
    let plan = load(
        "x-base: &base { repo: repo, rev: 12e4567, prompt: 1.50, env: { DEBUG: 1, MODE: 0755, ON: True, V: &v 3.10 } }\n\
         agents: { 007: { use: codex, version: 1.10 }, b: { run: true }, c: { run: [sleep, 0x10, ~] } }\n\
         tasks:\n\
         - { <<: *base, id: 1110.10 }\n\
         - { id: *v, rev: 1234567, <<: [{ prompt: first }, *base] }\n",
    )
    .unwrap();
    let [first, second] = &plan.tasks[..] else { panic!("two tasks") };
    assert_eq!((&*first.id, first.rev.as_deref(), &*first.prompt), ("1110.10", Some("12e4567"), "1.50"));
    assert_eq!((&*second.id, second.rev.as_deref(), &*second.prompt), ("3.10", Some("1234567"), "first"));
    assert_eq!(second.env.values().cloned().collect::<Vec<_>>(), ["1", "0755", "True", "3.10"].map(value));
    assert_eq!((&*plan.agents[0].name, plan.agents[0].version.as_deref()), ("007", Some("1.10")));
    assert_eq!(plan.agents[1].command, Some(Command::Shell("true".into())));
    assert_eq!(plan.agents[2].command.as_ref().unwrap().argv(), ["sleep", "0x10", "~"]);
}

#[test]
fn text_may_hold_any_number_of_brackets() {
    let brackets = "[".repeat(300);
    assert_eq!(task(&format!("env: {{ DEEP: '{brackets}' }}")).env["DEEP"], value(&brackets));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "tasks:\n  - id: 글\n    repo: repo\n    prompt: |\n      한 줄 🎉\n      two\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = "{\n\t\"tasks\":[{\"id\":\"\\uae00\",\"repo\":\".\\/repo\",\"prompt\":\"한 줄 \\ud83c\\udf89\\ntwo\\n\"}]}";
    let document = format!("%YAML 1.2\n---\n{clean}...\n");
    for saved in [clean.as_bytes(), windows.as_bytes(), &utf16, json.as_bytes(), document.as_bytes()] {
        let task = load(saved).unwrap().tasks.remove(0);
        assert_eq!((&*task.id, &*task.prompt), ("글", "한 줄 🎉\ntwo\n"));
    }
}

#[test]
fn text_survives_being_written_as_yaml_or_json() {
    for prompt in
        ["1.10", "null", " a\r\n\tb \n\n", "a\u{85}b\u{2028}c\x7f\x1b", "\\ud83c\\udf89 \\", "- #: '\"🎉"]
    {
        let manifest = json!({"tasks": [{"id": "t", "repo": "repo", "prompt": prompt}]});
        for text in [to_yaml(&manifest).unwrap(), manifest.to_string()] {
            assert_eq!(load(&text).unwrap().tasks[0].prompt, prompt, "{text}");
        }
    }
}

#[test]
fn defaults_append_checks_merge_env_and_yield_the_rest() {
    let plan = load(
        "defaults: { repo: repo, prompt_file: notes.md, setup: make, timeout: 600, protect: a,\n\
         \x20 env: { A: a, B: b }, checks: [{ run: lint }] }\n\
         tasks:\n\
         - { id: own, prompt: Mine, setup: null, timeout: 1h 30m, protect: [b], env: { B: { from: HOST } },\n\
         \x20   checks: [{ run: lint }] }\n\
         - { id: plain }\n",
    )
    .unwrap();
    let [own, plain] = &plan.tasks[..] else { panic!("two tasks") };
    assert_eq!((&*own.prompt, &own.setup, own.timeout), ("Mine", &None, Duration::from_secs(5400)));
    assert_eq!(own.protect, ["b"]);
    assert_eq!(own.env, [("A".into(), value("a")), ("B".into(), EnvValue::From("HOST".into()))].into());
    assert_eq!(own.checks.iter().map(|check| &*check.name).collect::<Vec<_>>(), ["lint", "lint (2)"]);
    assert_eq!((&*plain.prompt, plain.timeout), ("첫 줄\nsecond\n", Duration::from_secs(600)));
    assert_eq!(plain.repo, Repo::Path(plan.folder.join("repo")));
}

#[test]
fn checks_take_a_string_or_a_list() {
    let checks = task(
        "checks:\n\
         - { file: [./a.md, /workspace/b.md], contains: 42, min_size: 5KB }\n\
         - { changed: src/**, required: no }\n\
         - { run: pytest, goals: one, guards: [], timeout: 90s }",
    )
    .checks;
    let file =
        |path: &str| CheckKind::File { path: path.into(), contains: vec!["42".into()], min_size: Some(5000) };
    let run = CheckKind::Run {
        command: Command::Shell("pytest".into()),
        goals: Some(["one"].into_iter().collect()),
        guards: Some([].into_iter().collect()),
    };
    let changed = CheckKind::Changed { globs: vec!["src/**".into()] };
    let read: Vec<_> = checks.into_iter().map(|check| (check.kind, check.required)).collect();
    assert_eq!(read, [(file("a.md"), true), (file("b.md"), true), (changed, false), (run, false)]);
    assert!(task("").checks.is_empty());
}

#[test]
fn sandbox_settings_take_the_forms_that_people_type() {
    let names = |task: Task| task.inject.into_iter().map(|file| file.name).collect::<Vec<_>>();
    assert_eq!(names(task("inject: notes.md")), ["notes.md"]);
    assert_eq!(names(task("inject: [notes.md, data/]")), ["notes.md", "data"]);
    assert_eq!(names(task("inject: { AGENTS.md: notes.md }")), ["AGENTS.md"]);
    let limits = task("limits: { memory: 512m, cpus: .5, pids: 64, disk: 2GiB }").limits;
    assert_eq!(
        limits,
        Limits { memory: Some(512 << 20), cpus: Some(0.5), pids: Some(64), disk: Some(2 << 30) }
    );
    assert_eq!(task("mounts: data:/data/:ro").mounts[0].path, "/data");
    assert_eq!(
        task("mounts: ['~:/home/me']").mounts[0].host,
        std::env::home_dir().unwrap().canonicalize().unwrap()
    );
    assert_eq!(task("network: Example.org").network, Network::Hosts(vec!["example.org".into()]));
    assert_eq!(task("ignore: [/a, ./b, '!/workspace/c', d]").ignore, ["/a", "/b", "!/c", "d"]);
    assert_eq!(task("network: []").network, Network::None);
    assert_eq!(task("env: [A=b=c]").env["A"], value("b=c"));
    assert_eq!(task("image: python:3.12").image, ImageSource::Named("python:3.12".into()));
    assert_eq!(task("image: node\nworkdir: /usr/src/app/").workdir, "/usr/src/app");
    assert_eq!(task("deliver: { remote: origin }").deliver.unwrap().remote.unwrap(), "origin");
    assert!(task("deliver: { remote: ../site.git }").deliver.unwrap().remote.unwrap().starts_with('/'));
}

#[test]
fn agents_run_with_every_model_or_their_own() {
    let plan = load(format!(
        "models:\n\
         \x20 big: {{ url: 'https://example.org/v1', key_env: $KEY, params: {{ temperature: 0.20, stop: ['1'] }},\n\
         \x20   price: {{ input: $1.00, output: 3.2 }} }}\n\
         \x20 small: {{ url: 'http://localhost:8080', protocol: anthropic }}\n\
         agents:\n\
         \x20 nop:\n\
         \x20 short: python3 solve.py\n\
         \x20 picky: {{ use: acp, run: [agent, --acp], models: small, args: -x 'a b' }}\n\
         \x20 alone: {{ use: reference, models: [] }}\n{}",
        task_with("")
    ))
    .unwrap();
    let agents: Vec<_> = plan.agents.iter().map(|agent| (agent.kind, agent.models.len())).collect();
    assert_eq!(
        agents,
        [(AgentKind::Nop, 2), (AgentKind::Run, 2), (AgentKind::Acp, 1), (AgentKind::Reference, 0)]
    );
    assert_eq!(plan.agents[2].args, ["-x", "a b"]);
    let big = &plan.models[0];
    assert_eq!((&*big.model, big.key_env.as_deref()), ("big", Some("KEY")));
    assert_eq!(json!(big.params), json!({"temperature": 0.2, "stop": ["1"]}));
    assert_eq!(big.price, Some(Price { input: 1.0, cached: 1.0, output: 3.2, ..Price::default() }));
}

#[test]
fn thousands_of_tasks_may_share_one_anchor() {
    let tasks: String = (0..2000).map(|n| format!("- {{ <<: *base, id: t{n} }}\n")).collect();
    let base =
        format!("x-base: &base {{ repo: repo, prompt: {}, checks: [{{ run: a }}] }}", "word ".repeat(1000));
    assert_eq!(load(format!("{base}\ntasks:\n{tasks}")).unwrap().tasks.len(), 2000);
}
