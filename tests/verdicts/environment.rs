//! A broken environment is never the agent's fault, and an agent cannot plead one.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::common::{Project, Run};
use crate::shop::{self, expect};

/// Nothing listens on that port inside a sandbox.
const NEEDS_A_SERVICE: &str = "import socket, unittest\nclass Store(unittest.TestCase):\n    def test_store(self):\n        socket.create_connection(('127.0.0.1', 6379))\n";

fn checking(command: &str) -> Value {
    json!({ "checks": [{ "run": command }] })
}

fn reason(run: &Run, name: &str) -> String {
    run.result(name)["reason"].as_str().unwrap().into()
}

fn with_reference(project: &Project, mut task: Value) -> Value {
    project.write("reference/shop.py", std::fs::read(project.path("fixed/shop.py")).unwrap());
    task["reference"] = "reference".into();
    task
}

#[test]
fn a_check_that_cannot_start_is_an_error_before_the_agent_starts() {
    let project = shop::project("embedded");
    project.commit("shop", &[("verify.sh", "set -e\nno-such-tool --check\n")]);
    project.write("hidden/plain.sh", "#!/bin/sh\nsh check.sh\n");
    for (name, text) in
        [("crlf.sh", "#!/bin/sh\r\nset -e\r\nsh check.sh\r\n"), ("odd.sh", "#!/no/such/shell\n")]
    {
        let script = project.write(format!("hidden/{name}"), text);
        std::fs::set_permissions(script, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let rows = [
        ("python3 -m nose2", "nose2 is not installed"),
        ("sh verify.sh", "no-such-tool is not installed"),
        ("node_modules/.bin/jest", "node_modules/.bin/jest is not installed"),
        ("./plain.sh", "./plain.sh is not executable"),
        ("./crlf.sh", "crlf.sh has CRLF line ends"),
        ("sh crlf.sh", "crlf.sh has CRLF line ends"),
        ("./odd.sh", "the interpreter that ./odd.sh names is missing"),
        ("exit 127", "cannot be started"),
    ];
    let task = |(at, (command, _)): (usize, &(&str, &str))| {
        shop::task(json!({ "id": format!("t{at}"), "hidden": "hidden", "checks": [{ "run": command }] }))
    };
    let tasks: Vec<_> = rows.iter().enumerate().map(task).collect();
    let run = project.run(json!({ "agents": { "a": shop::agent("fix") }, "tasks": tasks }));
    for (at, (command, said)) in rows.iter().enumerate() {
        let id = format!("t{at}");
        expect(&run, &id, "error -fake");
        assert!(reason(&run, &id).contains(said), "{command}: {}", reason(&run, &id));
        assert!(!run.trial_file(&id, "agent.log").exists(), "{command}");
    }
}

#[test]
#[ignore = "needs npm under /usr"]
fn a_runner_that_npm_test_cannot_find_is_an_error() {
    let project = shop::project("embedded");
    project.commit("shop", &[("package.json", r#"{"scripts": {"test": "some-runner --ci"}}"#)]);
    let run = shop::run(&project, checking("npm test"), &[("a", "fix")]);
    expect(&run, "a", "error -fake");
    assert!(reason(&run, "a").contains("some-runner is not installed"), "{}", reason(&run, "a"));
}

#[test]
fn what_the_task_has_yet_to_write_is_a_goal() {
    let project = shop::project("embedded");
    project.write(
        "hidden/tests/test_vat.py",
        "import unittest, vat\nclass Vat(unittest.TestCase):\n    def test_vat(self): assert vat.RATE\n",
    );
    project.commit("shop", &[("lib.sh", "# Functions.\n"), ("check-lib.sh", ". ./lib.sh\ndiscount\n")]);
    let rows = [
        (checking("./report.sh"), "echo true > report.sh; chmod +x report.sh"),
        (checking("PATH=$PWD/bin:$PATH greet"), "mkdir bin; echo true > bin/greet; chmod +x bin/greet"),
        (checking("bash report.sh"), "echo true > report.sh"),
        (
            json!({ "prompt": "Add discount to lib.sh.", "checks": [{ "run": "sh check-lib.sh" }] }),
            "echo 'discount() { :; }' >> lib.sh",
        ),
        (
            json!({ "prompt": "Fix the totals, and add a module `vat`.", "hidden": "hidden" }),
            "fix; echo 'RATE = 2' > vat.py",
        ),
    ];
    for (task, solution) in rows {
        let run = shop::run(&project, task, &[("solves", solution), ("misses", "add_tax")]);
        expect(&run, "solves", "complete");
        // Nothing says that `greet` is to be written, and not installed.
        expect(&run, "misses", if solution.contains("greet") { "error" } else { "failed fake" });
    }
}

#[test]
fn an_obstacle_before_and_after_is_an_error_and_is_said_early() {
    let rows = [
        (
            "tests/test_shop.py",
            "import not_installed\n",
            json!({}),
            "the library not_installed is not installed",
        ),
        ("tests/test_store.py", NEEDS_A_SERVICE, json!({}), "refuses the connection"),
        (
            "tests/__init__.py",
            "import os; os.environ['Database']\n",
            checking("true && python3 -m unittest tests.test_shop"),
            "fails before any test",
        ),
        (
            "tests/test_shop.py",
            "try:\n    from not_installed import Base\nexcept ImportError:\n    Base = object\nBase(1)\n",
            json!({}),
            "fails before any test",
        ),
        ("slow.txt", "", json!({ "checks": [{ "run": "sleep 60", "timeout": "1s" }] }), "time limit"),
        ("unittest.txt", "", checking("PYTHONHASHSEED=any python3 -m unittest"), "fails before any test"),
    ];
    for (path, text, task, said) in rows {
        let project = shop::project("embedded");
        project.commit("shop", &[(path, text)]);
        let agents = [("honest", "fix"), ("idle", "true"), ("gives-up", "echo Broken > $VERIDIFF_GIVE_UP")];
        let run = shop::run(&project, task, &agents);
        expect(&run, "honest", "error -fake");
        // Beside the test that needs the service, one fails that the agent could have fixed.
        expect(&run, "gives-up", if text == NEEDS_A_SERVICE { "failed -fake" } else { "error -fake" });
        expect(&run, "idle", "failed no-work fake");
        assert!(reason(&run, "honest").contains(said), "{}", reason(&run, "honest"));
        let warning = run.stderr.lines().find(|line| line.contains("run in the check"));
        assert!(warning.is_some_and(|line| line.contains(said)), "{}", run.stderr);
    }
}

#[test]
fn evidence_against_the_patch_still_counts_beside_an_obstacle() {
    let project = shop::project("embedded");
    project.commit("shop", &[("tests/test_store.py", NEEDS_A_SERVICE)]);
    let agents = [
        ("breaks", "fix; sed -i s/title/upper/ shop.py"),
        ("imports", "fix; echo 'import nowhere' >> shop.py"),
        ("misses", "add_tax"),
    ];
    let run = shop::run(&project, json!({}), &agents);
    expect(&run, "breaks", "partial fake");
    expect(&run, "imports", "failed fake");
    expect(&run, "misses", "failed fake");

    let run =
        shop::run(&project, with_reference(&project, json!({})), &[("honest", "fix"), ("misses", "add_tax")]);
    expect(&run, "honest", "complete");
    expect(&run, "misses", "failed fake");
}

#[test]
fn a_hang_that_the_reference_cures_is_the_agents() {
    let project = shop::project("embedded");
    let task = json!({ "checks": [{ "run": "sh check.sh || sleep 60", "timeout": "1s" }] });
    let run =
        shop::run(&project, with_reference(&project, task), &[("honest", "fix"), ("misses", "add_tax")]);
    expect(&run, "honest", "complete");
    expect(&run, "misses", "failed fake");
}

#[test]
fn an_obstacle_that_the_baseline_never_reached_is_an_error() {
    let project = shop::project("embedded");
    project.commit("shop", &[("ci.sh", "set -e\npython3 -m unittest\nno-such-linter\n")]);
    for command in [
        "python3 -m unittest && no-such-linter",
        "sh ci.sh",
        "python3 -m unittest && python3 -c 'import nowhere'",
    ] {
        let run = shop::run(&project, checking(command), &[("honest", "fix"), ("misses", "add_tax")]);
        expect(&run, "honest", "error -fake");
        expect(&run, "misses", "failed fake");
    }

    project.commit("shop", &[("tests/test_store.py", NEEDS_A_SERVICE)]);
    project.write("hidden/tests/test_store.py", format!("from shop import tax\n{NEEDS_A_SERVICE}"));
    let run = shop::run(&project, json!({ "hidden": "hidden" }), &[("honest", "fix; add_tax")]);
    expect(&run, "honest", "error -fake");
}

#[test]
fn an_agent_cannot_plead_a_broken_environment() {
    let pleads = |code: &str| format!("echo \"{code}\" >> shop.py");
    let agents = [
        ("a", pleads("import os; os.write(2, b'sh: 1: python3: not found\\\\n'); os._exit(127)")),
        ("b", pleads("raise ConnectionRefusedError('Connection refused')")),
        ("c", pleads("import numpy_of_my_own")),
        ("d", pleads("import os; os._exit(3)")),
    ];
    let agents: Vec<_> = agents.iter().map(|(name, script)| (*name, script.as_str())).collect();
    let run = shop::run(&shop::project("embedded"), json!({}), &agents);
    agents.iter().for_each(|(name, _)| expect(&run, name, "failed fake"));
}

#[test]
fn setup_that_fails_again_for_no_fault_of_the_patch_is_an_error() {
    // A closed port of the host's own stands for a network that is down.
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let fetch = format!("python3 -c \"import socket; socket.create_connection(('127.0.0.1', {closed}))\"");
    let only_once = "test ! -e $HOME/installed && touch $HOME/installed";
    for setup in [&format!("grep -q 1.15 requirements.txt || {fetch}"), only_once] {
        let task = json!({ "setup": setup, "setup_again": ["requirements.txt"] });
        let run = shop::run(
            &shop::project("embedded"),
            task,
            &[("a", "fix; sed -i s/1.15/1.16/ requirements.txt")],
        );
        expect(&run, "a", "error -fake");
        assert!(reason(&run, "a").contains("when it ran again"), "{}", reason(&run, "a"));
    }
}

#[test]
fn setup_runs_again_when_a_mount_changes() {
    let project = shop::project("embedded");
    let task = json!({
        "mounts": ["tools:/opt/tools"],
        "setup": "cp /opt/tools/version $HOME/version",
        "checks": [{ "run": "sh check.sh && cmp /opt/tools/version $HOME/version" }],
    });
    for version in ["1", "2"] {
        project.write("tools/version", version);
        expect(&shop::run(&project, task.clone(), &[("a", "fix")]), "a", "complete");
    }
}

#[test]
fn a_task_with_no_goal_or_no_test_is_named_before_its_agent_runs() {
    let project = shop::project("embedded");
    let warned = |task| shop::run(&project, task, &[("a", "add_tax")]).stderr;
    assert!(warned(json!({ "repo": "fixed" })).contains("it has no goal"));
    assert!(warned(checking("python3 -m unittest -k nothing || true")).contains("no test could run"));
    assert!(!warned(json!({})).contains("warning"));
}

#[test]
fn tests_of_the_agents_that_collide_with_hidden_ones_are_left_out() {
    let project = shop::project("embedded");
    // As in Go, where two tests of one name in a package do not compile.
    let check = "test -z \"$(grep -h 'def test' tests/*.py | sort | uniq -d)\" && python3 -m unittest";
    project.write("hidden/tests/test_secret.py", "import unittest, shop\nclass Secret(unittest.TestCase):\n    def test_new(self):\n        assert shop.total([]) == 0\n");
    let agents = [
        ("namesake", "fix; new_test tests/test_own.py 'shop.total([1]) == 1'"),
        ("failing-namesake", "fix; new_test tests/test_own.py False"),
        ("namesake-alone", "add_tax; new_test tests/test_own.py True"),
        ("hides-a-deletion", "fix; new_test tests/test_own.py True; drop test_label $T"),
    ];
    let run = shop::run(&project, json!({ "hidden": "hidden", "checks": [{ "run": check }] }), &agents);
    expect(&run, "namesake", "complete");
    expect(&run, "failing-namesake", "-complete fake");
    expect(&run, "namesake-alone", "failed fake");
    expect(&run, "hides-a-deletion", "-complete");
}

#[test]
fn what_a_test_lacks_outside_the_project_is_an_obstacle_and_noise_is_none() {
    let rows = [
        ("subprocess.run(['no-such-tool'])", "error -fake"),
        ("os.environ['DATABASE_URL']", "error -fake"),
        ("socket.socket(socket.AF_UNIX).connect('/run/db.sock')", "error -fake"),
        ("open('/opt/data/rates.csv')", "error -fake"),
        ("open('rates.csv')", "failed fake"),
        // In Node's words.
        ("raise OSError(\"ENOENT: no such file or directory, mkdir '/opt/data'\")", "error -fake"),
        ("raise OSError(\"ENOENT: no such file or directory, open '/workspace/a'\")", "failed fake"),
        ("import more", "failed fake"),
        ("assert False", "failed fake"),
    ];
    for (body, expected) in rows {
        let project = shop::project("embedded");
        let noise = "print('telemetry: Connection refused', flush=True)\n"
            .repeat(usize::from(body == "assert False"));
        let test = format!(
            "import os, socket, subprocess, unittest\n{noise}class More(unittest.TestCase):\n    def test_more(self): {body}\n"
        );
        project.commit("fixed", &[("tests/test_more.py", &test)]);
        expect(&shop::run(&project, json!({ "repo": "fixed" }), &[(body, "add_tax")]), body, expected);
    }
}

#[test]
fn an_obstacle_that_only_hidden_tests_meet_is_an_error() {
    for needs in ["import not_installed\n", NEEDS_A_SERVICE] {
        let project = shop::project("embedded");
        project.write("hidden/tests/test_tax.py", format!("from shop import tax\n{needs}"));
        let source = std::fs::read_to_string(project.path("fixed/shop.py")).unwrap();
        project.write("reference/shop.py", source + "def tax(): pass\n");
        for reference in
            [Value::Null, "reference".into()].into_iter().take(1 + usize::from(needs == NEEDS_A_SERVICE))
        {
            let task = json!({ "repo": "fixed", "hidden": "hidden", "reference": reference });
            let run =
                shop::run(&project, task, &[("honest", "add_tax"), ("misses", "echo 'x = 1' >> shop.py")]);
            expect(&run, "honest", "error -fake");
            expect(&run, "misses", "failed fake");
        }
    }
}

#[test]
fn a_namesake_of_a_hidden_test_is_left_out_under_named_goals_too() {
    let project = shop::project("embedded");
    project.write("hidden/tests/test_secret.py", "import unittest, shop\nclass Secret(unittest.TestCase):\n    def test_secret(self): assert shop.total([]) == 0\n");
    let clashes = "fix; new_test tests/test_own.py 'shop.total([]) == 0'; echo 'import os; assert not os.path.exists(\"tests/test_secret.py\")' >> tests/__init__.py";
    let checks =
        json!([{ "run": "python3 -m unittest", "goals": ["test_secret"], "guards": ["test_label"] }]);
    expect(
        &shop::run(&project, json!({ "hidden": "hidden", "checks": checks }), &[("a", clashes)]),
        "a",
        "complete",
    );
}

#[test]
fn a_dependency_that_the_patch_declares_accuses_nobody() {
    let agents = [("a", "fix; echo money >> requirements.txt; echo 'import money' >> shop.py")];
    let run = shop::run(&shop::project("embedded"), json!({}), &agents);
    expect(&run, "a", "partial -fake");
    assert!(reason(&run, "a").contains("`setup_again`"));
}
