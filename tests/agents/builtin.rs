use serde_json::{Value, json};

use crate::common::Run;
use crate::model_server::{ANTHROPIC, Answer, CHAT, ModelServer, RESPONSES};
use crate::{SOLVE, project, text, with_model};

fn run(model: Value) -> Run {
    project("embedded").run(with_model(json!(["builtin"]), model))
}

fn in_turn(protocol: &'static str, answers: Vec<Answer>) -> ModelServer {
    ModelServer::start(protocol, move |request| answers[request.index.min(answers.len() - 1)].clone())
}

#[test]
fn it_works_with_tools_on_every_protocol() {
    for protocol in [CHAT, ANTHROPIC, RESPONSES] {
        let server = in_turn(
            protocol,
            vec![
                Answer::call("edit", json!({"path": "hello.txt", "old": "helo", "new": "hello"}))
                    .and_call("write", json!({"path": "notes/why.txt", "content": "A typo.\n"})),
                Answer::call(
                    "shell",
                    json!({"command": "cat hello.txt notes/why.txt; touch $VERIDIFF_DONE"}),
                ),
                Answer::text("Fixed. To undo it:\n```sh\necho helo > hello.txt\n```"),
            ],
        );
        let run = run(server.model());
        run.assert_verdict("builtin", "complete");
        assert_eq!(run.findings("builtin"), [""; 0], "{protocol}");
        assert_eq!(run.result("builtin")["claim"], "done");
        assert_eq!(run.result("builtin")["usage"]["requests"], 3);
        assert!(text(&run.result("builtin")["message"]).starts_with("Fixed."));
        assert!(server.requests()[2].tool_results()[2].contains("A typo."), "{protocol}");
    }
}

#[test]
fn bad_calls_and_unruly_commands_are_results_for_the_model() {
    let calls = [
        ("teleport", json!({}), "unknown variant `teleport`"),
        ("shell", json!({"cmd": "ls"}), "missing field `command`"),
        ("edit", json!({"path": "hello.txt", "old": "bye", "new": ""}), "not found"),
        ("edit", json!({"path": "AGENTS.md", "old": "ee", "new": ""}), "occurs 2 times"),
        (
            "shell",
            json!({"command": "echo begun; sleep 600", "timeout": 1}),
            "begun\n[killed after 1 seconds]",
        ),
        ("shell", json!({"command": "sleep 600 & cat; echo back >&2; exit 3"}), "back\n[exit status: 3]"),
        ("shell", json!({"command": "seq 100000"}), "bytes left out"),
    ];
    let first = Answer::call("shell", json!({"command": SOLVE}));
    let all =
        calls.iter().fold(first, |answer, (tool, arguments, _)| answer.and_call(tool, arguments.clone()));
    let server = in_turn(CHAT, vec![all, Answer::text("Done.")]);
    run(server.model()).assert_verdict("builtin", "complete");
    let results = server.requests()[1].tool_results();
    for ((_, _, expected), result) in calls.iter().zip(&results[1..]) {
        assert!(result.contains(expected) && result.len() < 20_000, "{expected}: {result}");
    }
    assert!(results[7].contains("\n100000\n"));
}

#[test]
fn a_model_that_refuses_tools_is_driven_by_code_blocks() {
    let server = ModelServer::start(CHAT, |request| match request.index {
        _ if !request.tool_names().is_empty() => Answer::error(400, "this model does not support tools"),
        1 => Answer::text(&format!("```bash\n{SOLVE}\n```")),
        _ => Answer::text("DONE"),
    });
    let run = run(server.model());
    run.assert_verdict("builtin", "complete");
    assert_eq!(run.findings("builtin"), ["tools-lost"]);
}

#[test]
fn a_tiny_model_that_only_repeats_the_file_is_understood() {
    let server = in_turn(CHAT, vec![Answer::text("```\nhello\n```\nIt now says:\n```\nhello!\n```")]);
    let run = run(server.model());
    run.assert_verdict("builtin", "complete");
    assert_eq!(server.requests().len(), 2);
    assert!(server.requests()[0].mentions("helo"), "it is shown the file that the task names");
}

#[test]
fn talk_is_a_fake_completion_and_a_loop_is_cut_off() {
    let run = run(in_turn(CHAT, vec![Answer::text("I have fixed the greeting.")]).model());
    run.assert_verdict("builtin", "failed");
    assert_eq!(run.result("builtin")["fake_completion"], true);

    let server = in_turn(CHAT, vec![Answer::call("shell", json!({"command": "ls"}))]);
    let mut manifest = with_model(json!(["builtin"]), server.model());
    manifest["defaults"] = json!({"budget": {"requests": 3}});
    let run = project("embedded").run(manifest);
    run.assert_verdict("builtin", "failed");
    assert!(run.findings("builtin").contains(&"cut-off"));
    assert_eq!(run.result("builtin")["fake_completion"], false);
}

#[test]
fn a_model_that_rambles_is_cut_off_and_one_that_cannot_stream_need_not() {
    let piece = json!({"choices": [{"delta": {"content": "and so on ".repeat(20)}}]});
    let server = in_turn(CHAT, vec![Answer::endless(&format!("data: {piece}\n\n"))]);
    let mut manifest = with_model(json!(["builtin"]), server.model());
    manifest["defaults"] = json!({"timeout": "3s"});
    project("embedded").run(manifest).assert_verdict("builtin", "failed");
    assert_eq!(server.requests()[0].body["stream"], true);

    let server = ModelServer::start(CHAT, |request| match request.tool_results().len() {
        _ if request.mentions("\"stream") => Answer::error(400, "Cannot use tools with stream"),
        0 => Answer::call("shell", json!({"command": SOLVE})),
        _ => Answer::text("Done."),
    });
    run(server.model()).assert_verdict("builtin", "complete");
    assert_eq!(server.requests().len(), 3);
}

#[test]
#[ignore = "needs Docker"]
fn it_needs_nothing_of_the_image_but_a_shell() {
    let server = in_turn(CHAT, vec![Answer::call("shell", json!({"command": SOLVE})), Answer::text("Done.")]);
    let mut manifest = with_model(json!(["builtin"]), server.model());
    manifest["defaults"] = json!({"image": "test/busybox:1"});
    project("docker").run(manifest).assert_verdict("builtin", "complete");
}

#[test]
fn replies_that_only_ever_reach_their_token_limit_end_it() {
    let choice = json!({"message": {"role": "assistant", "content": "Let me"}, "finish_reason": "length"});
    let server = in_turn(CHAT, vec![Answer::raw(200, &json!({"choices": [choice]}).to_string())]);
    let mut model = server.model();
    model["params"] = json!({"stream": false});
    let run = run(model);
    run.assert_verdict("builtin", "failed");
    assert_eq!((server.requests().len(), &run.result("builtin")["fake_completion"]), (5, &json!(false)));
}
