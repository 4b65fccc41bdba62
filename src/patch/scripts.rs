//! Reads a check's command for the scripts that it runs. A script that is the check is protected;
//! one that is the product under test is not.

use crate::shell::{self, Output, Step};
use crate::stack::{self, among, sounds_like_a_check};

const INTERPRETERS: &str = ". source python node ruby perl";

/// The paths of the programs and scripts whose exit status the steps pass on.
pub fn scripts(steps: &[Step], workdir: &str) -> Vec<String> {
    // What reads a script's output judges it, and so the script is the product.
    let unjudged = steps.iter().filter(|step| step.output != Output::Read);
    unjudged.filter_map(|step| script_of(step, workdir)).collect()
}

/// The file in the clone that the step runs, if there is one of that name.
pub fn script_of(step: &Step, workdir: &str) -> Option<String> {
    let program = shell::without_version(step.program());
    let is_interpreted = step.is_shell() || step.program() == "." || among(INTERPRETERS, program);
    let script = step.texts().skip(usize::from(is_interpreted)).find(|word| !word.starts_with('-'))?;
    // `python -m checks.all` runs checks/all.py.
    let is_module =
        is_interpreted && step.texts().take_while(|word| *word != script).any(|word| word == "-m");
    let script = if is_module { format!("{}.py", script.replace('.', "/")) } else { script.into() };
    Some(resolve(&resolve("", &step.folder, workdir), &script, workdir))
}

/// The path inside the clone.
pub fn resolve(folder: &str, path: &str, workdir: &str) -> String {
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
    let starts_a_runner = || {
        let is_test_task =
            |step: &Step| stack::is_tool(step.program()) && step.texts().any(|word| word == "test");
        text.contains("VERIDIFF_JUNIT")
            || shell::parse(text).iter().any(|step| stack::runs_tests(step) || is_test_task(step))
    };
    sounds_like_a_check(path) || (is_shell && starts_a_runner())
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
            let scripts = scripts(&shell::parse(command), "/workspace");
            let protected = scripts.iter().any(|it| it == path && is_the_check(path, text));
            assert_eq!(protected, expected, "{command}: {scripts:?}");
        }
    }
}
