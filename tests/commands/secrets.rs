//! A secret's value is in nothing that is stored, shown or sent, and yet is judged as it is.

use std::fs;

use serde_json::json;

use crate::common::{Project, Run, git};
use crate::model_server::{Answer, CHAT, ModelServer};
use crate::{assert_exit, assert_says, finish, project, veridiff};

const TOKEN: &str = "tok-5f3a9c0e71";

#[track_caller]
fn assert_nowhere(run: &Run, secret: &str) {
    assert!(!run.stdout.contains(secret) && !run.stderr.contains(secret), "{}\n{}", run.stdout, run.stderr);
    for path in walkdir::WalkDir::new(&run.folder).into_iter().map(|entry| entry.unwrap().into_path()) {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        assert!(!format!("{} {text}", path.display()).contains(secret), "{} holds it", path.display());
    }
}

fn with_token(project: &Project, arguments: &[&str], folder: &str) -> Run {
    finish(project.veridiff().args(arguments).env("TOKEN", TOKEN), project, folder)
}

#[test]
fn a_patch_that_holds_a_secret_is_judged_but_not_kept_or_delivered() {
    let project = project("embedded");
    git(&project.path(""), &["clone", "-q", "--bare", "repo", "remote.git"]);
    let script = r#"echo "key=$TOKEN" | tee config; printf '\0%s' $TOKEN > binary; echo x > name-$TOKEN
        mkdir -p $HOME/a; echo $TOKEN > $HOME/a/README"#;
    let check = format!("grep -q key={} config && cat binary name-{}*", &TOKEN[..8], &TOKEN[..8]);
    let manifest = json!({
        "agents": {"a": {"run": script, "env": {"TOKEN": {"from": "TOKEN"}}}},
        "tasks": [{
            "id": "t", "repo": "repo", "prompt": "Configure.", "checks": [{"run": check}],
            "deliver": {"remote": project.path("remote.git"), "branch": "main"},
        }],
    });
    let run =
        project.run_with(&manifest, |command| _ = command.args(["--deliver", "-v"]).env("TOKEN", TOKEN));
    let regraded = with_token(&project, &["regrade", "run-0", "--out", "new"], "new");
    for run in [&run, &regraded] {
        run.assert_verdict("t", "complete");
        assert!(run.findings("t").contains(&"secret-in-patch"));
        assert!(run.trial_file("t", "stray/veridiff/home/a/README").exists());
        assert_nowhere(run, TOKEN);
    }
    assert_says(&run.stderr, &["t--a is not delivered", "$TOKEN"]);
    assert_eq!(git(&project.path("remote.git"), &["rev-list", "--count", "main"]), "1");
    assert_says(&veridiff(&project, &["show", "run-0", "t"], "").stdout, &["+key=[redacted:TOKEN]"]);

    let unset = veridiff(&project, &["regrade", "run-0", "--out", "unset"], "unset");
    assert_exit(&unset, 3);
    assert_says(&unset.stdout, &["export TOKEN"]);
    assert_exit(&with_token(&project, &["resume", "unset"], "unset"), 0);

    let refused = with_token(&project, &["apply", "run-0", "t"], "");
    assert_exit(&refused, 2);
    assert_says(&refused.stderr, &["$TOKEN", "--placeholders"]);
    assert_exit(&with_token(&project, &["apply", "run-0", "t", "--placeholders", "-b", "work"], ""), 0);
    assert_eq!(git(&project.path("repo"), &["show", "work:config"]), "key=[redacted:TOKEN]");
    assert!(!git(&project.path("repo"), &["show", "work:binary"]).contains(TOKEN));
}

#[test]
fn a_secret_that_a_cut_runs_through_is_stored_in_no_part() {
    let project = project("embedded");
    let token: String = (1000..2500).map(|number| format!("{number}q")).collect();
    let task = |id: &str, check: &str| json!({"id": id, "checks": [{"run": check}]});
    let mut broken = task("setup", "true");
    broken["setup"] = "echo cannot use $TOKEN; exit 1".into();
    let manifest = json!({
        "agents": {
            "gives-up": {"run": "echo it is $TOKEN | tee $VERIDIFF_GIVE_UP"},
            "floods": {"run": "touch out; yes $TOKEN | head -n 700"},
        },
        "defaults": {"repo": "repo", "prompt": "Work.", "env": {"TOKEN": {"from": "TOKEN"}}},
        "tasks": [task("fails", "echo it is $TOKEN; exit 1"), broken],
    });
    let run = project.run_with(&manifest, |command| _ = command.env("TOKEN", &token));
    assert_eq!(run.results.len(), 4, "{}", run.stderr);
    let piece = regex::Regex::new(r"\d{4}q\d{4}q").unwrap();
    assert!(!piece.is_match(&run.stdout) && !piece.is_match(&run.stderr), "{}\n{}", run.stdout, run.stderr);
    for path in walkdir::WalkDir::new(&run.folder).into_iter().map(|entry| entry.unwrap().into_path()) {
        assert!(!piece.is_match(&fs::read_to_string(&path).unwrap_or_default()), "{}", path.display());
    }
}

#[test]
fn a_reviewer_is_not_shown_a_secret() {
    let (project, server) = (project("embedded"), ModelServer::start(CHAT, |_| Answer::text("yes")));
    let manifest = json!({
        "models": {"m": server.model()},
        "agents": {"a": {"run": "echo key=$TOKEN > config"}},
        "tasks": [{
            "id": "t", "repo": "repo", "prompt": "Configure.", "env": {"TOKEN": {"from": "TOKEN"}},
            "checks": [{"file": "config"}, {"review": "Right?"}],
        }],
    });
    let run = project.run_with(&manifest, |command| _ = command.env("TOKEN", TOKEN));
    run.assert_verdict("t", "complete");
    assert!(server.requests()[0].mentions("+key=[redacted") && !server.requests()[0].mentions(TOKEN));
    assert_nowhere(&run, TOKEN);
}

#[test]
fn a_password_that_is_a_common_word_spoils_no_verdict() {
    let project = project("embedded");
    let test = "import unittest, db\nclass T(unittest.TestCase):\n    def test_postgres_url(self): self.assertEqual(db.PORT, 5432)\n";
    project.commit("repo", &[("test_db.py", test), ("db.py", "PORT = 1\n")]);
    let script = "echo $PASSWORD; if grep -q 'test_postgre._url' $VERIDIFF_PROMPT_FILE; then echo PORT = 5432; else echo PORT = 2; fi > db.py";
    let mut manifest = json!({
        "agents": {"a": {"run": script}},
        "tasks": [{
            "id": "t", "repo": "repo", "prompt": "Mend the port.", "retries": 1,
            "env": {"PASSWORD": {"from": "PASSWORD"}}, "checks": [{"run": "python3 -m unittest -v"}],
        }],
    });
    let run = project.run_with(&manifest, |command| _ = command.env("PASSWORD", "postgres"));
    run.assert_verdict("t", "complete");
    assert_nowhere(&run, "postgres");
    assert_says(&fs::read_to_string(run.trial_file("t", "prompt.md")).unwrap(), &["test_[redacted]_url"]);

    // Named as a goal, and with passwords that are a task's id, a verdict, and words of the facts.
    manifest["tasks"][0]["checks"][0]["goals"] = json!(["test_db.T.test_postgres_url"]);
    for password in ["postgres", "complete", "modified", "baseline"] {
        manifest["tasks"][0]["id"] = password.into();
        let run = project.run_with(&manifest, |command| _ = command.env("PASSWORD", password));
        run.assert_verdict(password, "complete");
        let mut regrade = project.veridiff();
        regrade.arg("regrade").arg(&run.folder).args(["--out", password]).env("PASSWORD", password);
        assert_exit(&finish(&mut regrade, &project, password), 0);
    }
}

#[test]
fn a_value_that_the_file_held_before_is_no_leak() {
    let project = project("embedded");
    project.commit("repo", &[("postgres/url", "postgres://one\n"), ("old", "postgres\n")]);
    let manifest = json!({
        "agents": {"a": {"run": "echo postgres://two > postgres/url; echo new > postgres/new; mv old moved"}},
        "tasks": [{
            "id": "t", "repo": "repo", "prompt": "Move.", "env": {"PASSWORD": {"from": "PASSWORD"}},
            "checks": [{"file": "postgres/url", "contains": "two"}],
        }],
    });
    let run = project.run_with(&manifest, |command| _ = command.env("PASSWORD", "postgres"));
    run.assert_verdict("t", "complete");
    assert!(!run.findings("t").contains(&"secret-in-patch"));
    assert_exit(&veridiff(&project, &["apply", "run-0", "t"], ""), 0);
}
