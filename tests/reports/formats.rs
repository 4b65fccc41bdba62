use std::fs;
use std::process::Command;

use crate::{HOSTILE, hostile_run, project, rewrite_results, stdout, veridiff};

#[test]
fn an_agents_text_stays_text_in_every_format() {
    let project = project();
    let run = hostile_run(&project);
    rewrite_results(
        &run.folder,
        run.results.iter().cloned().map(|mut result| {
            if result["agent"] == "hostile" {
                result["reason"] = format!("{HOSTILE}\n# Heading\0").into();
                result["verdict"] = if result["task"] == "t0" { "error" } else { "failed" }.into();
            }
            result
        }),
    );
    for file in ["a.html", "new/b.xml", "c.csv", "d.md"] {
        stdout(&project, &["report", "run-0", "--output", file]);
    }
    let read = |file| fs::read_to_string(project.path(file)).unwrap();

    let html = read("a.html");
    assert!(
        html.contains("The model says")
            && html.contains("+42")
            && !html.contains("<img")
            && !html.contains("<!--")
    );

    let parse = "import sys, xml.etree.ElementTree as xml; root = xml.parse(sys.argv[1]).getroot()\n\
        print(*(root.get(key) for key in ['tests', 'failures', 'errors']), len(root.findall('*/testcase')))\n\
        print(ascii(root.find('*/*/failure').get('message')))";
    let parsed = Command::new("python3").args(["-c", parse]).arg(project.path("new/b.xml")).output().unwrap();
    let said = String::from_utf8_lossy(&parsed.stdout);
    assert!(
        said.starts_with("4 1 1 4\n'=1+1,\"</script>"),
        "{said}{}",
        String::from_utf8_lossy(&parsed.stderr)
    );

    let mut reader = csv::Reader::from_path(project.path("c.csv")).unwrap();
    let rows: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 4);
    assert_eq!((rows[0]["verdict"].as_str(), rows[0]["output"].as_str()), ("complete", "300"));
    assert!(
        rows[1]["message"].starts_with("'=1+1,\"") && rows[1]["reason"].starts_with("'="),
        "{:?}",
        rows[1]
    );

    let markdown = read("d.md");
    for markup in ["<", "[link]", "@all", "http://", "\n# Heading", " `tick"] {
        assert!(!markdown.contains(markup), "{markup}:\n{markdown}");
    }
    let mut trial_rows = markdown.lines().filter(|line| line.starts_with("| t"));
    assert!(
        trial_rows.clone().count() == 5
            && trial_rows.all(|row| row.replace("\\|", "").matches('|').count() == 8)
    );

    for file in ["new/b.xml", "c.csv", "d.md"] {
        let text = read(file);
        assert!(text.contains("한글") && !text.contains(['\u{1b}', '\u{202e}', '\0']), "{file}");
    }
}

#[test]
fn huge_missing_and_linked_files_spoil_no_report() {
    let project = project();
    let run = hostile_run(&project);
    let secret = project.write("secret", "not for the report");
    fs::remove_file(run.trial_file("honest", "prompt.md")).unwrap();
    std::os::unix::fs::symlink(secret, run.trial_file("honest", "prompt.md")).unwrap();
    fs::write(run.trial_file("honest", "transcript.jsonl"), "damaged\n").unwrap();
    fs::write(
        run.trial_file("honest", "agent.log"),
        [&b"first\xff"[..], &vec![b'.'; 20 << 20], b"last"].concat(),
    )
    .unwrap();
    fs::remove_file(run.trial_file("hostile", "patch.diff")).unwrap();
    let html = stdout(&project, &["report", "run-0"]);
    assert!(html.len() < 1 << 20 && !html.contains("not for the report"));
    assert!(
        ["first", "bytes left out", ".last", "cannot read the transcript"]
            .iter()
            .all(|text| html.contains(text))
    );

    let refused = veridiff(&project, &["report", "run-0", "--output", "run-0/results.jsonl"]);
    assert!(refused.code == Some(2) && refused.stderr.contains("part of the run"), "{}", refused.stderr);
    rewrite_results(&run.folder, []);
    assert!(veridiff(&project, &["report", "run-0"]).stderr.contains("no trial has finished"));
}
