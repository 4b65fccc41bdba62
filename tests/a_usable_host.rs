//! Cargo runs this file before the other ones here, and stops if it fails. So a host that cannot run them
//! gets one line that says why.

mod common;

use std::process::Command;

use common::Project;

#[test]
fn the_host_has_what_the_tests_need() {
    let starts = |program: &&str| Command::new(program).arg("--version").output().is_ok();
    let missing: Vec<_> = ["git", "make", "python3", "tar"].into_iter().filter(|it| !starts(it)).collect();
    assert!(missing.is_empty(), "the tests need {} on the PATH", missing.join(" and "));

    let project = Project::new("embedded");
    project.commit("repo", &[]);
    let run = project.run(
        "agents: {a: 'python3 -c pass && git --version > made'}\n\
         tasks: [{id: t, repo: repo, prompt: Work., checks: [{file: made}]}]",
    );
    let Some(result) = run.results.first() else { panic!("no sandbox starts here: {}", run.stderr.trim()) };
    assert!(result["verdict"] != "error", "no sandbox starts here: {}", result["reason"]);
    assert!(
        result["verdict"] == "complete",
        "the tests need git and python3 in /usr: {}",
        run.agent_log("t")
    );
}
