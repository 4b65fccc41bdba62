//! What the agent is told. The task's own text comes first, and the done signal last.

use crate::manifest::{PromptStyle, State, Task};
use crate::sandbox::paths::{DONE, GIVE_UP};

/// `feedback` is why the round before fell short.
pub fn compose(task: &Task, feedback: Option<&str>) -> String {
    let mut prompt = task.prompt.clone();
    if let Some(feedback) = feedback {
        prompt = format!(
            "{}\n\n## An earlier attempt fell short\n\nIts changes are in place, for you to finish or undo. {feedback}\n",
            prompt.trim_end()
        );
    }
    if task.prompt_style == PromptStyle::Raw {
        return prompt;
    }
    let (prompt, workdir) = (prompt.trim_end(), &task.workdir);
    let place = match task.state {
        State::Repository => "Only changes in that folder count. You need not commit, and cannot push.",
        State::Container => "You start in that folder.",
    };
    format!(
        "{prompt}

## How to work

1. Read the task above to its end, then the files that it concerns.
2. Do the work in `{workdir}`. {place}
3. Verify it: run the tests that apply, and check each thing that was asked for. Do not weaken or remove a test to make it pass.
4. Last, and only once steps 1 to 3 are finished, signal that you are done: `touch {DONE}`

If you cannot finish, do not signal. Say why instead: `echo \"the reason\" > {GIVE_UP}`
"
    )
}
