use super::{load, task_with};

#[track_caller]
fn assert_refused(manifest: impl AsRef<[u8]>, line: usize, words: &str) {
    let shown = String::from_utf8_lossy(manifest.as_ref()).into_owned();
    let said = load(manifest).expect_err(&shown).sentence();
    assert!(said.contains(&format!("m.yaml:{line}:")) && said.contains(words), "{shown}\n{said}");
}

#[test]
fn a_mistake_in_a_task_is_named_with_its_line() {
    let rows = [
        ("timout: 5m", 5, "did you mean `timeout`?"),
        ("prompt-style: raw", 5, "did you mean `prompt_style`?"),
        ("branch: main", 5, "did you mean `rev`?"),
        ("memory: 2g", 5, "belongs under a task's `limits`"),
        ("retries: 1\nretries: 2", 6, "duplicate key `retries`"),
        ("env:\n  A: 1\n  A: 2", 7, "duplicate key `A`"),
        ("timeout: soon", 5, "task `t`: `timeout` must be a duration"),
        ("timeout: 0", 5, "above 0"),
        ("retries: -1", 5, "whole number"),
        ("limits: { memory: 512 }", 5, "give a unit"),
        ("limits: { cpus: 0 }", 5, "above 0"),
        ("prompt_file: notes.md", 5, "cannot stand beside `prompt`"),
        ("prompt_style: row", 5, "did you mean `raw`?"),
        ("hidden: dta", 5, "does not exist; did you mean `data`?"),
        ("image: ./base.tar", 5, "does not exist"),
        ("rev: --upload-pack=x", 5, "name of a commit"),
        ("network: opn", 5, "did you mean `open`?"),
        ("network: ['https://example.org']", 5, "a host such as"),
        ("workdir: app", 5, "absolute path"),
        ("workdir: /veridiff/home", 5, "the sandbox itself needs"),
        ("workdir: /", 5, "the sandbox itself needs"),
        ("workdir: /usr/src/app", 5, "read-only"),
        ("mounts: [data]", 5, "HOST:PATH"),
        ("mounts: ['data:/etc']", 5, "the sandbox itself needs"),
        ("mounts: ['data:/workspace/data']", 5, "overlaps /workspace"),
        ("mounts: ['data:/data:rw']", 5, "always read-only"),
        ("inject: { ../up: notes.md }", 5, "inside the injected workspace"),
        ("protect:\n  - !tests/**", 6, "put the value in quotes"),
        ("ignore:\n  - *.log", 6, "starts with `*`"),
        ("ignore: 'a[b'", 5, "bad glob"),
        ("setup: [pip install x, make]", 5, "join commands with `&&`"),
        ("setup_again: a", 5, "no `setup`"),
        ("checks:\n  - run: ! grep -q x y", 6, "put the value in quotes"),
        ("checks:\n  - run: [ -f x ]", 6, "in quotes"),
        ("checks:\n  - run: echo a: b", 6, "not valid YAML"),
        ("checks:\n  - pytest", 6, "`- run: COMMAND`"),
        ("checks:\n  - name: x", 6, "needs one of run, file"),
        ("checks:\n  - run: a\n    file: b", 7, "its own `- `"),
        ("checks:\n  - run: a\n    contains: b", 7, "belongs to a `file` check"),
        ("checks:\n  - file: ../secret", 6, "in the repository"),
        ("checks:\n  - changed: []", 6, "is empty"),
        ("checks:\n  - run: x\n    guards:\n    - a\n    - ''\n    - b", 9, "`guards` is empty"),
        ("checks:\n  - run: x\n    guards_file: gone.txt", 7, "does not exist"),
        ("checks:\n  - { run: x, guards: [a], guards_file: m.yaml }", 6, "cannot stand beside"),
        ("checks:\n  - run: *nothing", 6, "unknown anchor"),
        ("checks:\n  - run: {{ name }}", 6, "a key must be text"),
        ("checks:\n  - run: a\u{1}b", 6, "control characters"),
        ("checks:\n  - { run: a, name: x }\n  - { run: b, name: x }", 7, "duplicate"),
        ("checks:\n  - { review: Good?, model: judge }", 6, "unknown model `judge`"),
        ("deliver: { url: example.org }", 5, "https://"),
    ];
    for (keys, line, words) in rows {
        assert_refused(task_with(keys), line, words);
    }
}

#[test]
fn a_mistake_at_the_top_is_named_with_its_line() {
    let rows = [
        ("atempts: 2", "did you mean `attempts`?"),
        ("attempts: 0", "from 1 to"),
        ("attempts: 4000000000", "from 1 to"),
        ("fail_on: errors", "did you mean `error`?"),
        ("timeout: 5m", "under `defaults`"),
        ("agents: { a: { use: open-claw } }", "did you mean `openclaw`?"),
        ("agents: { a: {} }", "neither `run` nor `use`"),
        ("agents: { a: { use: nop, run: x } }", "cannot stand beside `use`"),
        ("agents: { a: { use: acp } }", "needs `run`"),
        ("agents: { a: { run: x, files: notes.md } }", "must be a folder"),
        ("agents: { a: { run: x, models: [m] } }", "unknown model `m`"),
        ("models: { m: { model: x } }", "`url` is missing"),
        ("models: { m: { url: 'http://x', api_key: k } }", "did you mean `key_env`?"),
    ];
    for (key, words) in rows {
        assert_refused(format!("name: n\n{key}\n{}", task_with("")), 2, words);
    }
}

#[test]
fn what_is_missing_or_doubled_is_refused() {
    assert_refused("tasks:\n  - id: a\n    prompt: p\n", 2, "`repo` is missing");
    assert_refused("tasks:\n  - { id: a, prompt: p, repo: '' }\n", 2, "`repo` is empty");
    assert_refused("tasks:\n  - { id: a, prompt: p, repo: image }\n", 2, "has no image");
    assert_refused("tasks:\n  - { id: a, repo: repo }\n", 2, "`prompt` is missing");
    assert_refused(
        "defaults: { repo: repo, prompt: p }\ntasks:\n  - id: 1\n  - id: '1'\n",
        4,
        "duplicate task id",
    );
    assert_refused("name: n\ntasks: []\n", 2, "is empty");
    assert_refused("tasks:\n\t- id: a\n", 2, "tab");
    assert_refused("```yaml\ntasks: []\n```\n", 1, "Markdown fence");
    assert_refused("name: n\nfail_on:\u{a0}error\ntasks: []\n", 3, "no-break space");
    assert_refused(b"name: n\nx-note: caf\xe9\n", 2, "UTF-8");
    assert_refused("{\"tasks\": [],\n \"tasks\": []}", 2, "duplicate key");
    let large = format!("x-a: {}\n", "한".repeat(400_000));
    assert_refused(format!("{large}tasks:\n\t- id: a\n"), 3, "tab");
    assert_refused(format!("{large}tasks: \u{1}\n"), 2, "control characters");
    assert_refused(format!("{large}task: []\n"), 2, "unknown key");
    assert!(load("# nothing\n").unwrap_err().message.contains("empty"));
}

#[test]
fn a_mistake_behind_an_alias_or_default_points_at_where_it_was_typed() {
    assert_refused("x-a: &a\n  repo: repo\n  timout: 5\ntasks:\n  - { <<: *a, id: t }\n", 3, "`timout`");
    assert_refused(format!("defaults:\n  timeout: never\n{}", task_with("")), 2, "`timeout`");
}

#[test]
fn a_secret_typed_into_the_manifest_is_refused_and_not_repeated() {
    for top in [
        "models: { m: { url: 'http://x', key_env: sk-hunter2 } }",
        "models: { m: { url: 'http://me:hunter2@x' } }",
        "defaults: { deliver: { remote: 'https://me:hunter2@example.org/a.git' } }",
    ] {
        let said = load(format!("{top}\n{}", task_with(""))).unwrap_err().sentence();
        assert!(said.contains("m.yaml:1:") && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn bombs_are_refused() {
    let levels: String =
        (1..12).map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let many = format!("x-0: &a0 lol\n{levels}");
    let large = format!("x-0: &a {}\nx-1: [{}]\n", "x".repeat(100_000), "*a,".repeat(10_000));
    let rows = [
        (many, "aliases"),
        (large, "aliases"),
        ("x-0: &a [*a]".into(), "recursion"),
        (format!("tasks: {}", "[".repeat(100_000)), "recursion"),
        (format!("tasks: {}", "{ ".repeat(100_000)), "recursion"),
        ("#".repeat(49 << 20), "too large"),
    ];
    for (bomb, words) in rows {
        let said = load(bomb).unwrap_err().message;
        assert!(said.contains(words), "{said}");
    }
}
