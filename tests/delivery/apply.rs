use std::fs;

use serde_json::json;

use crate::common::{Project, Run, git};
use crate::{at_home, manifest, remote, script, site, task};

fn apply(project: &Project, run: &Run, arguments: &[&str]) -> Run {
    let mut command = project.veridiff();
    Run::new(
        at_home(project, &mut command).arg("apply").arg(&run.folder).args(arguments).output().unwrap(),
        run.folder.clone(),
    )
}

#[test]
fn the_commit_goes_on_a_new_branch_and_all_else_stays() {
    let project = site("embedded", &[]);
    let source = project.path("site");
    let base = git(&source, &["rev-parse", "HEAD"]);
    let run = project.run(manifest(&[task("post", "echo six >> index.md", json!(false))]));
    project.commit("site", &[("later.md", "later")]);
    project.write("site/index.md", "staged");
    git(&source, &["add", "index.md"]);
    project.write("site/index.md", "unsaved");
    for hook in ["post-receive", "reference-transaction"] {
        script(
            &project,
            &format!("site/.git/hooks/{hook}"),
            &format!("touch {}", project.path("ran").display()),
        );
    }
    let state = || {
        [".git/HEAD", ".git/index", ".git/refs/heads/main", "index.md"]
            .map(|file| fs::read(source.join(file)).unwrap())
    };
    let before = state();

    let applied = apply(&project, &run, &["post"]);
    assert_eq!(applied.code, Some(0), "{}", applied.stderr);
    let branch = applied.stdout.trim();
    assert!(branch.starts_with("veridiff/post"), "{branch}");
    assert_eq!(git(&source, &["rev-parse", &format!("{branch}~")]), base);
    assert!(git(&source, &["show", &format!("{branch}:index.md")]).ends_with("five\nsix"));
    assert_eq!(apply(&project, &run, &["post"]).stdout, applied.stdout);

    let taken = apply(&project, &run, &["post", "--branch", "main"]);
    assert!(taken.code == Some(2) && taken.stderr.contains("already"), "{}", taken.stderr);
    let other = project.run(manifest(&[task("post", "echo seven >> index.md", json!(false))]));
    assert_eq!(apply(&project, &other, &["post"]).stdout.trim(), format!("{branch}-2"));
    assert!(state() == before && !project.path("ran").exists());
    git(&source, &["fsck", "--strict"]);
}

#[test]
fn other_sources_work_or_say_why_not() {
    let project = site("embedded", &[("blog/old.md", "old\n")]);
    project.write("plain/index.md", "one\n");
    let url = format!("file://{}", project.path("remote.git").display());
    git(&project.path(""), &["clone", "-q", "--depth=1", &url, "shallow"]);
    git(&project.path("site"), &["worktree", "add", "-q", "../linked"]);
    let repos = [
        ("url", url.as_str()),
        ("part", "site/blog"),
        ("shallow", "shallow"),
        ("linked", "linked"),
        ("plain", "plain"),
    ];
    let mut tasks = repos
        .map(|(id, repo)| {
            let mut task = task(id, "echo new > new.md", json!(false));
            task["repo"] = repo.into();
            task
        })
        .to_vec();
    tasks.push(task("idle", "true", json!(false)));
    let run = project.run(manifest(&tasks));

    for id in ["url", "part", "shallow", "linked"] {
        let applied = apply(&project, &run, &[id, "--branch", &format!("from-{id}")]);
        assert_eq!(applied.code, Some(0), "{id}: {}", applied.stderr);
    }
    assert_eq!(remote(&project, &["show", "from-url:new.md"]), "new");
    assert_eq!(git(&project.path("site"), &["diff", "--name-only", "main", "from-part"]), "blog/new.md");
    assert_eq!(git(&project.path("site"), &["show", "from-linked:new.md"]), "new");
    assert_eq!(git(&project.path("shallow"), &["show", "from-shallow:new.md"]), "new");
    let refusals: [(&[&str], &str); 4] = [
        (&["plain"], "plain folder"),
        (&["idle"], "no changes"),
        (&["nobody"], "no finished trial"),
        (&["part", "--branch", "a..b"], "not a valid branch name"),
    ];
    for (arguments, cause) in refusals {
        let refused = apply(&project, &run, arguments);
        assert!(refused.code == Some(2) && refused.stderr.contains(cause), "{}", refused.stderr);
    }
}
