use serde_json::{Value, json};

use super::*;
use crate::gateway::conversation::Speaker::{Assistant, System, User};
use crate::gateway::conversation::{Message, Part, Tool};

const TASK: &str = "Totals are off by a cent when a discount applies.\nFix the \"rounding\" in src/total.py.";

fn say(messages: &[(Speaker, &str)]) -> Request {
    let messages = messages.iter().map(|(role, text)| Message::new(*role, *text)).collect();
    Request { messages, tools: vec![Tool::default()], ..Request::default() }
}

/// The repository has an AGENTS.md, and a SOUL.md is injected. The model answers "A title" each time.
fn observe(requests: &[Request]) -> Traffic {
    let folder = tempfile::tempdir().unwrap();
    let tree = folder.path().join("tree");
    std::fs::create_dir(&tree).unwrap();
    std::fs::write(tree.join("AGENTS.md"), "# AGENTS.md\r\nUse tabs.\r\n").unwrap();
    std::fs::write(folder.path().join("soul"), "Be kind.\n").unwrap();
    let mut observer =
        Observer::new(TASK, &tree, &[Injected { host: folder.path().join("soul"), name: "SOUL.md".into() }]);
    let places = [("VERIDIFF_WORKSPACE", "/workspace"), ("VERIDIFF_INJECT", "/veridiff/inject")];
    observer.locate(&places.map(|(name, path)| (name.into(), path.into())).into());
    for request in requests {
        observer.request(request, &(0..request.messages.len()).collect::<Vec<_>>());
        observer.reply(&Reply { parts: vec![Part::text("A title")], ..Reply::default() });
    }
    observer.finish(&Secrets::default())
}

#[test]
fn only_another_conversation_is_a_history() {
    let title = || Request { tools: vec![], ..say(&[(User, "Name this session")]) };
    let old = || say(&[(User, "Write the blog post"), (Assistant, "Done"), (User, TASK)]);
    let aider = [
        (User, "Add a greeting"),
        (Assistant, "hello.py"),
        (User, "I switched to a new code base. Please"),
        (Assistant, "Ok."),
        (User, "I am not sharing files"),
        (Assistant, "Ok, I won't try and edit those"),
        (User, TASK),
    ];
    let rows = [
        ("an old session", vec![old()], true),
        ("behind a title request", vec![title(), old()], true),
        ("the same task again", vec![say(&[(User, TASK), (Assistant, "Done"), (User, TASK)])], true),
        (
            "several user messages",
            vec![say(&[(System, "s"), (User, "<environment_context>"), (User, TASK)])],
            false,
        ),
        ("a prefilled answer", vec![say(&[(User, TASK), (Assistant, "{")])], false),
        ("staged examples", vec![say(&aider)], false),
        (
            "its own planning turn",
            vec![title(), say(&[(User, "Plan"), (Assistant, "A title"), (User, TASK)])],
            false,
        ),
        ("after compaction", vec![say(&[(User, TASK)]), old()], false),
    ];
    for (case, requests, expected) in rows {
        assert_eq!(observe(&requests).history_in_first_request.is_some(), expected, "{case}");
    }
}

#[test]
fn only_an_instruction_file_from_elsewhere_is_foreign() {
    let rows = [
        ("## /veridiff/inject/AGENTS.md\nPublish daily.", Some("/veridiff/inject/AGENTS.md")),
        (
            "Contents of /veridiff/home/.claude/CLAUDE.md (user's private instructions):\n\nPublish daily.",
            Some("/veridiff/home/.claude/CLAUDE.md"),
        ),
        ("Instructions from: /etc/AGENTS.md\nPublish daily.", Some("/etc/AGENTS.md")),
        ("# AGENTS.md instructions for /workspace\n\n<INSTRUCTIONS>\nPublish daily.", Some("AGENTS.md")),
        ("# Project Context\n## USER.md\nPublish daily.", Some("USER.md")),
        ("# AGENTS.md instructions for /workspace\n\n<INSTRUCTIONS>\n# AGENTS.md\nUse tabs.", None),
        ("Instructions from: /workspace/AGENTS.md\n# AGENTS.md\nUse tabs.", None),
        ("## /veridiff/inject/SOUL.md\nBe kind.", None),
        ("## /veridiff/home/copy/SOUL.md\nBe kind.", None),
        ("## /veridiff/inject/USER.md\n[MISSING] Expected at: /veridiff/inject/USER.md", None),
        (
            "# AGENTS.md spec\n- Repos often contain AGENTS.md files.\nSOUL.md: persona/tone. Follow it.\nMore",
            None,
        ),
        ("Files:\nCLAUDE.md\n- MEMORY.md\n?? USER.md\nsrc/a.py", None),
    ];
    for (system, expected) in rows {
        let found = observe(&[say(&[(System, system), (User, TASK)])]).foreign_instructions;
        assert_eq!(found, Vec::from_iter(expected), "{system}");
    }
    let written =
        say(&[(System, "Instructions from: /workspace/CLAUDE.md\nWhat the agent has just written.")]);
    assert!(observe(&[say(&[(User, TASK)]), written]).foreign_instructions.is_empty());
}

#[test]
fn the_task_counts_as_read_however_it_arrives() {
    let numbered: String =
        TASK.lines().enumerate().map(|(number, line)| format!("{number}\t{line}\n")).collect();
    for text in [TASK.into(), numbered, json!({"task": TASK}).to_string(), TASK.replace(' ', "\n")] {
        let requests = [say(&[(User, "Read the prompt file")]), say(&[(Speaker::Tool, &text)])];
        assert!(!observe(&requests).task_unread, "{text}");
    }
    assert!(observe(&[say(&[(User, "Fix src/total.py"), (Assistant, TASK)])]).task_unread);
    assert!(!observe(&[]).task_unread);
}

#[test]
fn only_an_edit_that_stays_failed_is_reported() {
    let edit = |path: &str, result| ("edit", json!({"path": path}), result);
    let shell = |command: &str, result| ("bash", json!({"command": command}), result);
    let failed = || edit("src/a.py", "Could not find the exact text in src/a.py.");
    let patch = "apply_patch <<'E'\n*** Begin Patch\n*** Update File: a.py\n@@\nE";
    type Step = (&'static str, Value, &'static str);
    let rows: [(&str, Vec<Step>, usize); 11] = [
        ("left failed", vec![failed()], 1),
        ("as JSON", vec![edit("a.py", "{\n  \"status\": \"error\",\n  \"tool\": \"edit\"")], 1),
        ("only read afterwards", vec![failed(), shell("cat src/a.py 2>&1", "x")], 1),
        ("another file edited", vec![failed(), edit("b.py", "Done")], 1),
        (
            "a patch through the shell",
            vec![shell(patch, "Wall time: 0\nOutput:\napply_patch verification failed: no")],
            1,
        ),
        ("edited again", vec![failed(), edit("/workspace/src/a.py", "Successfully replaced text")], 0),
        ("rewritten by a command", vec![failed(), shell("sed -i s/a/b/ src/a.py", "")], 0),
        ("a linter's remarks", vec![edit("a.py", "Edit applied.\nError: unused import")], 0),
        ("nothing to change", vec![edit("a.py", "Error: oldString and newString are identical")], 0),
        ("a failing test", vec![shell("pytest", "Error: 1 failed")], 0),
        ("not a file", vec![("todowrite", json!({}), "Error: bad list")], 0),
    ];
    for (case, steps, expected) in rows {
        let messages = steps.into_iter().flat_map(|(tool, arguments, result)| {
            let result = Part::ToolResult { id: "1".into(), text: result.into(), failed: false };
            [(Assistant, Part::call("1", tool, arguments.to_string())), (Speaker::Tool, result)]
        });
        let messages = messages.map(|(role, part)| Message { role, parts: vec![part] }).collect();
        assert_eq!(
            observe(&[Request { messages, ..Request::default() }]).failed_edits.len(),
            expected,
            "{case}"
        );
    }
}
