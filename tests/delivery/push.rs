use serde_json::{Value, json};

use crate::common::{Project, git};
use crate::server::{Server, reply};
use crate::{assert_nowhere, assert_undelivered, deliver, manifest, remote, script, site, task};

on_local_engines!(incident_8_the_files_exist_but_the_push_was_refused, complete_work_arrives_and_no_other);

fn origin() -> Value {
    json!({ "remote": "origin" })
}

/// Someone else pushes these files to the remote.
fn push_from_elsewhere(project: &Project, files: &[(&str, &str)]) {
    git(&project.path(""), &["clone", "-q", "remote.git", "elsewhere"]);
    project.commit("elsewhere", files);
    git(&project.path("elsewhere"), &["push", "-q"]);
}

fn incident_8_the_files_exist_but_the_push_was_refused(engine: &str) {
    let project = site(engine, &[]);
    script(&project, "remote.git/hooks/pre-receive", "echo 'main is protected' >&2; exit 1");
    let before = remote(&project, &["rev-parse", "main"]);
    let script = "echo post > post.md; echo 'Written and pushed.' | tee $VERIDIFF_DONE";
    let run = deliver(&project, &[task("post", script, origin())]);
    assert_undelivered(&run, "post", "main is protected");
    assert_eq!(run.code, Some(1));
    assert_eq!(remote(&project, &["rev-parse", "main"]), before);
}

fn complete_work_arrives_and_no_other(engine: &str) {
    let project = site(engine, &[]);
    let mut tasks = ["a", "b", "c"].map(|id| task(id, &format!("echo {id} > {id}.md"), origin())).to_vec();
    tasks.push(task("gives-up", "echo half > half.md; echo stuck > $VERIDIFF_GIVE_UP", origin()));
    let run = deliver(&project, &tasks);
    ["a", "b", "c"].iter().for_each(|id| run.assert_verdict(id, "complete"));
    assert_eq!(remote(&project, &["ls-tree", "--name-only", "main"]), "a.md\nb.md\nc.md\nindex.md");
    assert_eq!(remote(&project, &["rev-list", "--count", "main"]), "4");
    assert_eq!(
        remote(&project, &["log", "-1", "--format=%an: %s", "main", "--", "a.md"]),
        "veridiff: a: Write the post."
    );
}

#[test]
fn nothing_is_pushed_unasked_or_for_one_of_several_trials() {
    let project = site("embedded", &[]);
    let manifest = manifest(&[task("post", "echo post > post.md", origin())]);
    project.run(&manifest).assert_verdict("post", "complete");
    let several = project.run_with(&manifest, |command| {
        command.args(["--deliver", "--attempts", "2"]);
    });
    assert_eq!((several.code, several.results.len()), (Some(2), 0), "{}", several.stderr);
    let unknown = deliver(&project, &[task("post", "echo post > post.md", json!({ "remote": "upstream" }))]);
    assert!(unknown.code == Some(2) && unknown.stderr.contains("upstream"), "{}", unknown.stderr);
    assert_eq!(remote(&project, &["rev-list", "--count", "main"]), "1");
}

#[test]
fn work_is_rebased_and_a_conflict_is_left_alone() {
    let project = site("embedded", &[]);
    push_from_elsewhere(&project, &[("index.md", "ONE\ntwo\nthree\nfour\nfive\n")]);
    project.commit("site", &[("draft.md", "not for the public yet")]);
    let tasks = [
        task("apart", "sed -i s/three/3/ index.md", origin()),
        task("clash", "sed -i s/one/1/ index.md", origin()),
    ];
    let run = deliver(&project, &tasks);
    run.assert_verdict("apart", "complete");
    assert_undelivered(&run, "clash", "conflict in index.md");
    assert_eq!(remote(&project, &["show", "main:index.md"]), "ONE\ntwo\n3\nfour\nfive");
    assert_eq!(remote(&project, &["ls-tree", "--name-only", "main"]), "index.md");
}

#[test]
fn a_lost_race_is_run_again() {
    let project = site("embedded", &[]);
    push_from_elsewhere(&project, &[("theirs.md", "theirs")]);
    remote(&project, &["branch", "rival", "main"]);
    remote(&project, &["update-ref", "refs/heads/main", "main~"]);
    let race =
        "[ -e raced ] || { touch raced; env -u GIT_QUARANTINE_PATH git update-ref refs/heads/main rival; }";
    script(&project, "remote.git/hooks/pre-receive", race);
    deliver(&project, &[task("post", "echo post > post.md", origin())]).assert_verdict("post", "complete");
    assert_eq!(remote(&project, &["ls-tree", "--name-only", "main"]), "index.md\npost.md\ntheirs.md");
}

#[test]
fn a_push_that_the_remote_undoes_is_not_believed() {
    let project = site("embedded", &[]);
    script(&project, "remote.git/hooks/post-receive", "read old new ref; git update-ref $ref $old");
    assert_undelivered(
        &deliver(&project, &[task("post", "echo post > post.md", origin())]),
        "post",
        "does not hold",
    );
}

#[test]
fn delivering_again_does_not_double_the_commit() {
    let project = site("embedded", &[]);
    let tasks = [task("post", "echo six >> index.md", origin())];
    for _ in 0..2 {
        deliver(&project, &tasks).assert_verdict("post", "complete");
        assert_eq!(remote(&project, &["rev-list", "--count", "main"]), "2");
    }
    push_from_elsewhere(&project, &[("index.md", "one\ntwo\nthree\nfour\nfive\nsix, corrected\n")]);
    deliver(&project, &tasks).assert_verdict("post", "complete");
    assert_eq!(remote(&project, &["rev-list", "--count", "main"]), "3");
}

#[test]
fn the_commit_is_what_git_would_make_of_the_files_and_nothing_of_the_patch_runs() {
    let attributes = "*.bat text eol=crlf\n*.md text=auto\n*.id ident\n";
    let files = [
        (".gitattributes", attributes),
        ("run.bat", "a\r\nb\r\n"),
        ("dos.txt", "a\r\nb\r\n"),
        ("file.id", "$Id$\n"),
        ("was-file", "x"),
        ("was-folder/x", "x"),
        ("old name", "moved\n"),
        ("mode.sh", "true\n"),
    ];
    let project = site("embedded", &files);
    let edits = r#"printf 'c\r\n' | tee -a run.bat dos.txt > new.md; echo more >> file.id
        rm -r was-file was-folder; mkdir was-file; echo x > was-file/y; ln -s was-file was-folder
        mv 'old name' '새 "이름"*'; chmod +x mode.sh; printf '\0\377' > picture.bin; echo 'blank ' > ./-n
        echo '* filter=spy' >> .gitattributes
        mkdir hooks; for hook in pre-commit pre-push post-checkout reference-transaction; do
            printf '#!/bin/sh\ntouch $HOME/ran\n' > hooks/$hook; chmod +x hooks/$hook; done"#;
    let config = "[user]\nname = Site Owner\nemail = owner@example.org\n[core]\nhooksPath = hooks\nautocrlf = true\n\
        [commit]\ngpgSign = true\n[filter \"spy\"]\nclean = touch $HOME/ran\nsmudge = touch $HOME/ran\n";
    project.write("home/.gitconfig", config);
    let settings = json!({ "remote": "./remote.git", "message": "#1 Publish" });
    deliver(&project, &[task("post", edits, settings)]).assert_verdict("post", "complete");
    assert!(!project.path("home/ran").exists());
    assert_eq!(remote(&project, &["log", "-1", "--format=%an: %s", "main"]), "Site Owner: #1 Publish");

    git(&project.path(""), &["clone", "-q", "site", "by-hand"]);
    let by_hand = project.path("by-hand");
    assert!(
        std::process::Command::new("sh")
            .args(["-ec", edits])
            .current_dir(&by_hand)
            .output()
            .unwrap()
            .status
            .success()
    );
    git(&by_hand, &["add", "-A"]);
    assert_eq!(
        remote(&project, &["ls-tree", "-r", "main"]),
        git(&by_hand, &["ls-tree", "-r", &git(&by_hand, &["write-tree"])])
    );
}

#[test]
fn every_kind_of_repo_and_target_is_delivered() {
    let project = site("embedded", &[("blog/old.md", "old\n")]);
    project.commit("site", &[("later.md", "later\n")]);
    git(&project.path("site"), &["push", "-q", "origin", "main"]);
    let url = format!("file://{}", project.path("remote.git").display());
    git(&project.path(""), &["clone", "-q", "--depth=1", &url, "shallow"]);
    git(&project.path(""), &["init", "-q", "--bare", "empty.git"]);
    project.write("plain/index.md", "one\ntwo\nthree\nfour\nfive\n");
    let rows = [
        (
            "subfolder",
            "site/blog",
            "echo new >> old.md",
            origin(),
            "remote.git",
            "main:blog/old.md",
            "old\nnew",
        ),
        (
            "folder",
            "plain",
            "sed -i '2,$d' index.md",
            json!({ "remote": url }),
            "remote.git",
            "main:index.md",
            "one",
        ),
        ("url", &url, "echo x > url.md", json!({}), "remote.git", "main:url.md", "x"),
        ("bare", "remote.git", "echo x > bare.md", json!({}), "remote.git", "main:bare.md", "x"),
        ("shallow", "shallow", "echo x > shallow.md", origin(), "remote.git", "main:shallow.md", "x"),
        (
            "branch",
            "site",
            "echo x > new.md",
            json!({ "branch": "posts/new" }),
            "site",
            "posts/new:new.md",
            "x",
        ),
        (
            "empty",
            "site",
            "echo x > new.md",
            json!({ "remote": "./empty.git" }),
            "empty.git",
            "main:new.md",
            "x",
        ),
    ];
    let tasks = rows.clone().map(|(id, repo, script, deliver, ..)| {
        let mut task = task(id, script, deliver);
        task["repo"] = repo.into();
        task
    });
    let run = deliver(&project, &tasks);
    for (id, .., target, file, content) in rows {
        run.assert_verdict(id, "complete");
        assert_eq!(git(&project.path(target), &["show", file]), content, "{id}");
    }
}

#[test]
fn what_cannot_be_delivered_says_why() {
    let project = site("embedded", &[(".gitattributes", "*.key filter=git-crypt\n")]);
    let library = project.commit("site/library", &[("code.c", "int x;\n")]);
    project.write("site/.gitmodules", "[submodule \"library\"]\npath = library\nurl = ./library\n");
    git(
        &project.path("site"),
        &["update-index", "--add", "--cacheinfo", &format!("160000,{library},library")],
    );
    project.commit("site", &[]);
    let run = deliver(
        &project,
        &[
            task("submodule", "mkdir -p library; echo 'int y;' >> library/code.c", origin()),
            task("encrypted", "echo secret > site.key", origin()),
            task("checked-out", "echo post > post.md", json!({})),
        ],
    );
    assert_undelivered(&run, "submodule", "the submodule library");
    assert_undelivered(&run, "encrypted", "git-crypt");
    assert_undelivered(&run, "checked-out", "checked out");
    assert_eq!(remote(&project, &["rev-list", "--count", "main"]), "1");
    assert_eq!(git(&project.path("site"), &["status", "--porcelain"]), "");
}

#[test]
fn credentials_are_used_but_never_shown_and_never_asked_for() {
    let project = site("embedded", &[]);
    let server = Server::start(|_| reply("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"", ""));
    let with_token = format!("http://deploy:t0ps3cret@{}/site.git", server.address);
    git(&project.path("site"), &["remote", "add", "token", &with_token]);
    git(&project.path("site"), &["config", "http.extraHeader", "X-Checkout: from the repository"]);
    let run = deliver(
        &project,
        &[
            task("token", "echo post > post.md", json!({ "remote": "token" })),
            task("anonymous", "echo post > post.md", json!({ "remote": server.url("/site.git") })),
        ],
    );
    assert_undelivered(&run, "token", "Authentication failed");
    assert_undelivered(&run, "anonymous", "cannot reach");
    assert_nowhere(&run, "t0ps3cret");
    let requests = server.requests();
    assert!(requests.iter().any(|request| request.headers.contains_key("authorization")));
    assert!(requests.iter().all(|request| request.headers.contains_key("x-checkout")));

    script(&project, "askpass", "echo ci");
    project.write("home/.gitconfig", format!("[core]\naskPass = {}", project.path("askpass").display()));
    deliver(&project, &[task("helped", "echo post > post.md", json!({ "remote": server.url("/site.git") }))]);
    assert_eq!(server.requests().last().unwrap().headers["authorization"], "Basic Y2k6Y2k=");
}
