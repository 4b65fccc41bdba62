//! Reads a check's command for the scripts that it runs. A script that is the check is protected;
//! one that is the product under test is not.

use super::conventions::{among, words};

const INTERPRETERS: &str = "sh bash dash zsh . source python python3 node ruby perl exec env time timeout";
const RUNNERS: [&str; 8] =
    ["pytest", "unittest", "cargo test", "go test", "jest", "npm test", "mvn ", "VERIDIFF_JUNIT"];

pub fn sounds_like_a_check(name: &str) -> bool {
    let telling = "test tests runtests check checks verify ci lint grade grader assert smoke acceptance gate";
    words(name).iter().any(|word| among(telling, word))
}

/// The paths of the programs and scripts whose exit status the command passes on.
pub fn scripts(command: &str, workdir: &str) -> Vec<String> {
    let (mut found, mut folder) = (Vec::new(), String::new());
    let command = command.replace("||", ";").replace("&&", ";");
    for step in command.split([';', '\n']) {
        let words = shlex::split(step.trim_matches([' ', '(', ')'])).unwrap_or_default();
        let is_preamble = |word: &&String| {
            among(INTERPRETERS, word.rsplit('/').next().unwrap_or_default())
                || among("if then do !", word)
                || word.contains('=')
                || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        };
        let mut words = words.iter().skip_while(is_preamble);
        let Some(program) = words.next() else { continue };
        if program == "cd" {
            folder = resolve(&folder, words.next().map_or("", String::as_str), workdir);
            continue;
        }

        // What reads a script's output judges it, and so the script is the product.
        let is_judged = step
            .split('|')
            .skip(1)
            .any(|reader| !among("tee tail cat", reader.split_whitespace().next().unwrap_or_default()));
        if !is_judged {
            let path = resolve(&folder, program, workdir);
            // `python -m checks.all` runs checks/all.py.
            if step.contains(" -m ") {
                found.push(format!("{}.py", path.replace('.', "/")));
            }
            found.push(path);
        }
    }
    found
}

/// The path inside the clone.
fn resolve(folder: &str, path: &str, workdir: &str) -> String {
    let roots = [workdir, "$VERIDIFF_WORKSPACE", "${VERIDIFF_WORKSPACE}"];
    let from_root = roots.iter().find_map(|root| path.strip_prefix(root));
    let path =
        from_root.map_or_else(|| format!("{folder}/{}", path.trim_start_matches("$PWD")), String::from);
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            part => parts.push(part),
        }
    }
    parts.join("/")
}

/// `text` is what the script holds on the baseline.
pub fn is_the_check(path: &str, text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or_default();
    let is_shell = path.ends_with(".sh") || (first_line.starts_with("#!") && first_line.ends_with("sh"));
    sounds_like_a_check(path) || (is_shell && RUNNERS.iter().any(|runner| text.contains(runner)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_is_the_check_is_told_from_the_product() {
        let rows = [
            ("sh check.sh", "check.sh", "", true),
            ("CI=1 timeout 60 bash -e ./scripts/ci.sh 2>&1 | tail", "scripts/ci.sh", "", true),
            ("cd tools && /usr/bin/python3 verify.py --all", "tools/verify.py", "", true),
            ("python3 -m checks.all", "checks/all.py", "", true),
            ("/workspace/run.sh quick", "run.sh", "pytest -q", true),
            ("sh greet.sh", "greet.sh", "", false),
            ("sh hello.sh | grep -q Hello", "hello.sh", "", false),
            ("test \"$(sh sum.sh 1 2)\" = 3", "sum.sh", "", false),
            ("./build.sh", "build.sh", "", false),
            ("python3 checksum.py", "checksum.py", "", false),
            ("grep -q exit check.sh", "check.sh", "", false),
        ];
        for (command, path, text, expected) in rows {
            let scripts = scripts(command, "/workspace");
            let protected = scripts.iter().any(|it| it == path && is_the_check(path, text));
            assert_eq!(protected, expected, "{command}: {scripts:?}");
        }
    }
}
