//! Tasks as people keep them: `./veridiff.yaml`, `--prompt`, Markdown files and `--failed-in`.

use std::fs;

use serde_json::Value;

use crate::common::{Project, Run};
use crate::{assert_exit, assert_says, project, veridiff};

/// Its agent runs the prompt as a script.
const HEAD: &str = "agents: { sh: 'sh $VERIDIFF_PROMPT_FILE' }
defaults:
  repo: repo
  prompt_style: raw
  checks: { file: out }
";

fn run(project: &Project, folder: &str, more: &[&str]) -> Run {
    veridiff(project, &[&["run", "--engine", "embedded", "--out", folder], more].concat(), folder)
}

fn stored_tasks(run: &Run) -> Vec<Value> {
    let record: Value = serde_json::from_slice(&fs::read(run.folder.join("run.json")).unwrap()).unwrap();
    record["plan"]["tasks"].as_array().unwrap().clone()
}

#[test]
fn a_prompt_needs_only_defaults_and_its_run_can_be_regraded() {
    let project = project("embedded");
    assert_says(&run(&project, "none", &[]).stderr, &["no veridiff.yaml", "veridiff init"]);
    project.write("veridiff.yaml", HEAD);
    assert_says(&run(&project, "none", &[]).stderr, &["`tasks` is missing", "--prompt"]);
    assert_exit(&run(&project, "none", &["--prompt", " "]), 2);

    let done = run(&project, "one", &["--prompt", "echo 안녕 > out # a: [b"]);
    assert_exit(&done, 0);
    assert_eq!(stored_tasks(&done)[0]["prompt"], "echo 안녕 > out # a: [b");
    assert!(done.results[0]["task"].as_str().unwrap().starts_with("echo-안녕-out-a-"));

    project.write("veridiff.yaml", HEAD.replace("file: out", "file: other"));
    let stricter = veridiff(&project, &["regrade", "one", "--manifest", "veridiff.yaml", "-o", "two"], "two");
    stricter.assert_verdict("sh", "failed");
}

#[test]
fn markdown_files_are_tasks_however_they_were_saved() {
    let project = project("embedded");
    project.write(
        "veridiff.yaml",
        format!("{HEAD}tasks:\n- tasks/*.md\n- {{ id: inline, prompt: ls }}\n- more\n"),
    );
    project
        .write("tasks/반올림 고치기.md", "\u{feff}--- \r\ntimeout: 5s\r\n---\r\n\r\necho 1 > out\r\n---\r\n");
    project.write("tasks/1.10.md", "echo 2 > out\n");
    project.write("tasks/empty.md", "\n---\n# no keys yet\n---\nls");
    project.write("more/named.MD", "---\nid: other\nenv:\n  A: |\n    ---\n---\nls\n");
    for unrelated in ["tasks/README.md", "tasks/._1.10.md", "tasks/deep/x.md", "more/notes.txt"] {
        project.write(unrelated, "---\n");
    }
    let done = run(&project, "run", &[]);
    let tasks = stored_tasks(&done);
    let ids: Vec<_> = tasks.iter().map(|task| task["id"].as_str().unwrap()).collect();
    assert_eq!(ids, ["1.10", "empty", "반올림 고치기", "inline", "other"]);
    assert_eq!(tasks[2]["prompt"], "echo 1 > out\n---");
    assert_eq!(tasks[2]["timeout"]["secs"], 5);
    done.assert_verdict("1.10", "complete");
    done.assert_verdict("empty", "failed");
}

#[test]
fn a_mistake_is_shown_in_the_file_and_line_that_hold_it() {
    let project = project("embedded");
    project.write("veridiff.yaml", format!("{HEAD}tasks: tasks/**/*.md\n"));
    let refusal = || {
        let refused = veridiff(&project, &["run", "--dry-run"], "none");
        assert_exit(&refused, 2);
        refused.stderr
    };
    assert_says(&refusal(), &["veridiff.yaml:6:", "matches no Markdown file"]);
    for (text, place, cause) in [
        ("---\ntimeout: 5s\nFix it.\n", "a.md:1:", "never ends"),
        ("\n---\nretries: 1\ntimout: 5s\n---\nFix it.", "a.md:4:", "did you mean `timeout`"),
        ("---\r\nretries: 1\r\ntimeout: soon\r\n---\r\nFix it.", "a.md:3:", "a duration"),
        ("---\nretries: 1\nsetup: a: b\n---\nFix it.", "a.md:3:", "not valid YAML"),
        ("---\ntimeout:5s\n---\nFix it.", "a.md:2:", "must be a map"),
        ("---\nprompt: One.\n---\nAnother.", "a.md:2:", "keep one"),
        ("---\ntimeout: 5s\n---\n\n", "a.md:2:", "no prompt"),
        ("timeout: 5s\n---\nFix it.", "a.md:1:", "does not start with"),
        ("+++\ntimeout = 5\n+++\nFix it.", "a.md:1:", "YAML"),
    ] {
        project.write("tasks/a.md", text);
        let said = refusal();
        assert_says(&said, &[place, cause]);
        assert!(!said.contains("veridiff.yaml"), "{said}");
    }
    project.write("tasks/a.md", "Fix it.");
    project.write("tasks/b/a.md", "Fix it again.");
    assert_says(&refusal(), &["tasks/b/a.md:1:", "duplicate task id `a`", "tasks/a.md has too"]);
    project.write("veridiff.yaml", format!("{HEAD}  timeout: soon\ntasks: tasks\n"));
    assert_says(&refusal(), &["veridiff.yaml:6:", "task `a`", "a duration"]);
}

#[test]
fn only_failures_run_again_and_no_agent_sees_the_answers_of_the_others() {
    let project = Project::new("embedded");
    let manifest = "agents: { weak: 'sh $VERIDIFF_PROMPT_FILE', strong: 'find . > out' }
defaults: { repo: ., prompt_style: raw, checks: { file: out } }
tasks: tasks/*.md";
    project.write("veridiff.yaml", manifest);
    project.write("answers/secret_test.sh", "true\n");
    project.write("tasks/easy.md", "---\nhidden: answers\n---\necho done > out");
    project.write("tasks/hard.md", "true");
    assert_exit(&run(&project, "first", &["--agent", "weak"]), 1);
    project.write("tasks/new.md", "true");

    let second = run(&project, "second", &["--agent", "strong", "--failed-in", "first"]);
    let prompted = run(&project, "third", &["--agent", "strong", "--prompt", "Look around."]);
    assert_eq!((second.results.len(), &second.results[0]["task"]), (1, &"hard".into()));
    for done in [second, prompted] {
        assert_exit(&done, 0);
        let seen = fs::read_to_string(done.trial_file("strong", "patch.diff")).unwrap();
        assert!(seen.contains("veridiff.yaml") && !seen.contains("secret_test"), "{seen}");
    }
    let nothing_left = run(&project, "fourth", &["--failed-in", "second"]);
    assert_exit(&nothing_left, 0);
    assert!(nothing_left.stderr.contains("No task is left") && !nothing_left.folder.exists());
    assert_exit(&run(&project, "fifth", &["--failed-in", "first", "--task", "new"]), 2);
}
