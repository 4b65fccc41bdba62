//! The guide's walk and recipes, done as they are written.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::{EXE, services};
use crate::{BROKEN, Repo, Said};

const GUIDE: &str = include_str!("../../docs/guide.md");

fn section(heading: &str) -> &'static str {
    GUIDE.split_once(&format!("# {heading}\n")).unwrap().1.split("\n##").next().unwrap()
}

/// Each with its language.
fn blocks(heading: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    section(heading).split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

fn first_block(heading: &str) -> &'static str {
    blocks(heading).next().unwrap().1
}

fn shell(repo: &Repo, folder: &Path, script: &str) -> Command {
    let path =
        format!("{}:/usr/bin:{}", Path::new(EXE).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script])
        .current_dir(folder)
        .env("PATH", path)
        .env("VERIDIFF_CACHE", repo.0.path("cache"));
    // The tests' daemon has no way to an index.
    shell.env_remove("DOCKER_HOST");
    let identity = "[user]\nname = test\nemail = test@example.org\n";
    shell.env("GIT_CONFIG_GLOBAL", repo.0.write("gitconfig", identity));
    shell
}

#[test]
#[ignore = "needs Debian's pytest"]
fn the_first_task_goes_as_it_is_told() {
    let repo = Repo::with(&[]);
    let (folder, mut printed) = (repo.0.path("fares"), String::new());
    let manifest = folder.join("veridiff.yaml");
    fs::create_dir(&folder).unwrap();
    for (language, text) in blocks("A first task") {
        match language {
            "sh" => {
                let said = Said::from(shell(&repo, &folder, text).output().unwrap());
                assert!(said.code <= 1, "{}", said.stderr);
                printed = said.stderr + &said.stdout;
            }
            "yaml" => {
                let mut keys: Value = serde_yaml::from_slice(&fs::read(&manifest).unwrap()).unwrap();
                keys.as_object_mut()
                    .unwrap()
                    .extend(serde_yaml::from_str::<serde_json::Map<_, _>>(text).unwrap());
                fs::write(&manifest, keys.to_string()).unwrap();
            }
            _ => text.lines().for_each(|line| assert!(printed.contains(line), "no `{line}` in:\n{printed}")),
        }
    }
    repo.veridiff(&["run", "../fares/veridiff.yaml", "--dry-run"]).assert(0, &["say-hello--claude--glm-5"]);
}

/// `stacks.rs` runs what `init` writes. These are only read.
#[test]
fn each_stacks_recipe_is_a_valid_manifest() {
    let repo = Repo::with(&[]);
    let rows = section("Each stack").lines().filter(|line| line.ends_with("` |")).skip(1);
    let tasks = rows.map(|row| {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
        json!({"id": cells[1], "setup": cells[3], "tools": cells[2], "checks": [{"run": cells[4]}]})
    });
    let tasks: Vec<_> = tasks.collect();
    let manifest = json!({"agents": ["nop"], "defaults": {"repo": ".", "prompt": "-"}, "tasks": tasks});
    // A dry run looks for each tool, and starts none.
    fs::create_dir(repo.path("bin")).unwrap();
    for task in &tasks {
        let _ =
            std::os::unix::fs::symlink("/bin/false", repo.path("bin").join(task["tools"].as_str().unwrap()));
    }
    let mut dry_run = repo.write("veridiff.yaml", &manifest.to_string()).command(&["run", "--dry-run"]);
    Said::from(dry_run.env("PATH", repo.path("bin")).output().unwrap()).assert(0, &["11 trials"]);
}

#[test]
#[ignore = "needs Redis"]
fn the_database_answers() {
    let repo = Repo::with(&[("veridiff.yaml", first_block("A database"))]);
    let path = format!("{}:/usr/bin:/bin", services().join("databases/redis/bin").display());
    let mut check = repo.write("notes.md", "Notes.\n").command(&["check"]);
    Said::from(check.env("PATH", path).output().unwrap()).assert(0, &["complete"]);
}

#[test]
#[ignore = "needs jq"]
fn the_bot_posts_one_line() {
    let repo = Repo::shop();
    let diff = repo.write("shop.sh", BROKEN).git(&["diff"]) + "\n";
    for (patch, line) in [(&*diff, "failed: The change does not hold"), ("Done!", "could not be judged")] {
        let mut bot = shell(&repo, &repo.path(""), first_block("A bot"));
        let said = Said::from(bot.env("PATCH", repo.0.write("patch", patch)).output().unwrap());
        assert!(said.stdout.contains(line) && said.stdout.lines().count() == 1, "{}", said.stdout);
    }
}

#[test]
#[ignore = "needs actionlint"]
fn the_workflow_passes_its_linter() {
    let repo = Repo::with(&[(".github/workflows/veridiff.yaml", first_block("GitHub Actions"))]);
    let mut lint = Command::new(services().join("linters/actionlint/bin/actionlint"));
    Said::from(lint.current_dir(repo.path("")).output().unwrap()).assert(0, &[]);
}
