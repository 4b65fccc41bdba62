//! `shell`, with pipes and on a terminal.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::common::{Project, Run};
use crate::{assert_exit, assert_says, project, veridiff};

on_every_engine!(a_command_sees_the_patch_and_passes_on_its_status, a_terminal_has_keys_signals_and_a_size);

const MANIFEST: &str = "agents: { writer: 'echo patched > README' }
tasks:
  - id: fix
    repo: repo
    image: $IMAGE
    prompt: Fix it.
    setup: echo installed > /tmp/tool
    hidden: answers
    env: { COLOUR: blue }
    checks: { changed: README }";

fn judged(engine: &str) -> Project {
    let project = project(engine);
    project.write("answers/hidden.txt", "hidden\n");
    project.run(MANIFEST).assert_verdict("fix", "complete");
    project
}

fn a_command_sees_the_patch_and_passes_on_its_status(engine: &str) {
    let project = judged(engine);
    project.commit("repo", &[("README", "Moved on.\n")]);
    project.write("answers/hidden.txt", "edited\n");
    let script = "cat README /tmp/tool hidden.txt; echo $COLOUR >&2; sleep 100 & wc -c; exit 7";
    let mut command = project.veridiff();
    command.args(["shell", "run-0", "fix", "--hidden", "--", "sh", "-c", script]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&vec![0xff; 1 << 20]).unwrap();
    let done = Run::new(child.wait_with_output().unwrap(), project.path("none"));
    assert_exit(&done, 7);
    assert_eq!(done.stdout, "patched\ninstalled\nhidden\n1048576\n");
    assert!(done.stderr.ends_with("blue\n"), "{}", done.stderr);

    let script = "cat README; ls; seq 200000";
    let baseline =
        veridiff(&project, &["shell", "veridiff.yaml", "fix", "--engine", engine, "--", script], "none");
    assert_exit(&baseline, 0);
    assert!(baseline.stdout.starts_with("Moved on.\nREADME\n1\n") && baseline.stdout.ends_with("\n200000\n"));
}

/// Types at `veridiff shell` through a terminal, and waits for each answer.
const TYPIST: &str = r#"
import fcntl, os, pty, signal, struct, subprocess, sys, termios
signal.alarm(120)
ours, theirs = pty.openpty()
def resize(rows, columns): fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
def expect(typed, answer):
    os.write(ours, typed.encode())
    seen = b""
    while answer.encode() not in seen:
        seen += (more := os.read(ours, 4096))
        os.write(2, more)
resize(30, 100)
modes = termios.tcgetattr(ours)
shell = subprocess.Popen(sys.argv[1:], stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True,
                         preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
expect("", "/workspace")
expect("cat READMEX\x7f; stty size\r", "patched\r\n30 100")
resize(20, 60)
expect("until stty size | grep 60; do sleep 0.1; done\r", "20 60")
expect("sh -c 'echo sleep$((1+1)); exec sleep 1000'\r", "sleep2")
expect("\x03", "/workspace")
expect("echo status $?\r", "status 130")
os.write(ours, b"exit 5\r")
assert shell.wait() == 5 and termios.tcgetattr(ours) == modes
"#;

fn a_terminal_has_keys_signals_and_a_size(engine: &str) {
    let project = judged(engine);
    let veridiff = project.veridiff();
    let mut typist = Command::new("python3");
    typist
        .args(["-c", TYPIST])
        .arg(veridiff.get_program())
        .args(["shell", "run-0"])
        .current_dir(project.path(""));
    typist.envs(veridiff.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert_exit(&Run::new(typist.output().unwrap(), project.path("none")), 0);
}

#[test]
fn what_cannot_be_opened_or_run_is_named() {
    let project = judged("embedded");
    for (arguments, status, phrase) in [
        (&["run-0", "fox"][..], 2, "no finished trial `fox`"),
        (&["veridiff.yaml", "fox"], 2, "did you mean `fix`"),
        (&["repo", "fix"], 2, "not a run folder"),
        (&["run-0", "--", "no-such-program"], 127, "no-such-program: No such file"),
        (&["run-0", "--", "echo ends >&2; kill -9 $$"], 137, "ends"),
    ] {
        let done = veridiff(&project, &[&["shell"], arguments].concat(), "none");
        assert_exit(&done, status);
        assert_says(&done.stderr, &[phrase]);
    }
    project.write("broken.yaml", "tasks: [{ id: t, repo: repo, prompt: p, setup: seq 100; false }]");
    let broken = veridiff(&project, &["shell", "broken.yaml", "--engine", "embedded"], "none");
    assert_exit(&broken, 2);
    assert_says(&broken.stderr, &["1\n2\n3\n", "`setup` exited with status 1"]);
}
