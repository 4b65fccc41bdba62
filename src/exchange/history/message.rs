//! A commit's message as a prompt, and whether it says enough to be one.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::patch::is_source;
use crate::stack::among;
use crate::stack::language::extension;

/// Words that would fit any commit.
const FILLER: &str = "a an the and or of to for in on at with from by it its this that these is are be was as not no \
    some more few small minor little misc various other another again now also all up new fix fixes fixed fixing \
    fixup bug bugs bugfix hotfix issue issues problem error typo oops wip todo tmp temp stuff things update updates \
    updated change changes changed tweak tweaks improve improved improvement improvements cleanup clean refactor \
    refactoring test tests testing case cases code work progress commit patch feat feature chore close closes \
    resolve resolves address review comments feedback pr gh release version bump prepare lint broken failing \
    pass make suggestion suggestions nit nits 버그 수정 오타 테스트 정리 작업";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Lines about the commit and its people, which say nothing of the work.
static BOOKKEEPING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?im)^(?:(?:[\w-]+-by|cc): .*@.*|\(cherry picked from .*|see merge request .*|",
        r"merge (?:pull request #|(?:remote-tracking )?branch '|tag '|commit '|[0-9a-f]{40} into ).*|",
        r"merged in \S+ \(pull request #.*|",
        r"#? ?conflicts:(?:\n#?\t.*)+)$\n?",
    ))
});
/// A last paragraph that holds only such lines, and is not the subject.
static TRAILERS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\n(?:\n(?:[\w-]+-by: .*|cc: .*|[\w-]+-(?:id|on|url): \S+) *)+\s*\z"));
/// What a forge writes for one who types nothing.
static STOCK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?im)^(?:add files via upload|apply (?:suggestions?|requested changes)\b)"));
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"https?://\S+|\S*\d\S*"));
static FILE: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\w/.-]+\.\w+\(?"));
static REVERT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?m)^Revert "|This reverts commit [0-9a-f]{7}"#));

/// The messages one after the other, without what an earlier one has said.
pub fn prompt<'a>(messages: impl Iterator<Item = &'a str>) -> String {
    let mut paragraphs: Vec<String> = Vec::new();
    for message in messages {
        let message = message.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "");
        let message = BOOKKEEPING.replace_all(&message, "");
        let message = TRAILERS.replace(&message, "");
        let known = paragraphs.clone();
        let own =
            message.split("\n\n").map(|it| it.lines().map(str::trim_end).collect::<Vec<_>>().join("\n"));
        let own = own.map(|it| it.trim_matches('\n').to_string());
        paragraphs.extend(own.filter(|it| !it.is_empty() && !known.contains(it)));
    }
    paragraphs.join("\n\n")
}

/// It takes two words that tell this commit from any other. No agent can follow a link or a number, and a file's
/// name says where but not what.
pub fn says_too_little(prompt: &str) -> bool {
    let text = STOCK.replace_all(prompt, "");
    let text = FILE.replace_all(&text, |found: &regex::Captures| {
        let is_file =
            is_source(Path::new(&found[0])) || among("md txt json toml yaml yml", extension(&found[0]));
        if is_file { String::new() } else { found[0].into() }
    });
    let text = REFERENCE.replace_all(&text, |found: &regex::Captures| {
        // `base64` is a word, and `v1.2` or `ABC-12` is none.
        let is_word = found[0].starts_with(char::is_alphabetic) && !found[0].contains(['-', '.', '#', '/']);
        let is_ideographic = found[0].chars().any(is_ideograph);
        if is_word || is_ideographic { found[0].to_lowercase() } else { String::new() }
    });
    let text = text.to_lowercase();
    let mut words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).collect();
    words.retain(|word| word.chars().count() > 1 && !among(FILLER, word));
    words.sort_unstable();
    words.dedup();
    let weight = |word: &&str| (word.chars().filter(|c| is_ideograph(*c)).count() / 4).max(1);
    words.iter().map(weight).sum::<usize>() < 2
}

/// Chinese and Japanese put no spaces between words.
fn is_ideograph(letter: char) -> bool {
    ('\u{3040}'..='\u{9fff}').contains(&letter)
}

/// What it brings back is in the history that the agent can read.
pub fn is_a_revert(prompt: &str) -> bool {
    REVERT.is_match(prompt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_is_the_messages_without_their_bookkeeping() {
        let merge = "Merge pull request #4 from someone/hex\n\nAllow hex input\n";
        let own = "Allow hex input\r\n\r\nAs in 0x1F.  \r\n\r\nSigned-off-by: A <a@example.org>\r\nChange-Id: I1\r\n";
        assert_eq!(prompt([merge, own].into_iter()), "Allow hex input\n\nAs in 0x1F.");
        assert_eq!(prompt(["Merged in hex (pull request #12)\n", "wip\n"].into_iter()), "wip");
        for kept in
            ["Merge overlapping ranges", "Sort-by: takes a list", "Echo\n\nRequest-id: must come back"]
        {
            assert_eq!(prompt([format!("{kept}\n").as_str()].into_iter()), kept);
        }
    }

    #[test]
    fn a_message_must_tell_its_commit_from_any_other() {
        let vague = "wip|Fix #123|fix: bug|Fixes ABC-12|Release v1.2.0|Fix parser|Update tests|버그 수정|修复|\
            Fix https://example.org/a/b|Address review comments|Update src/shop.py and README.md|\
            Apply suggestions from code review|Add files via upload (#12)|Apply requested changes|Merged PR 12: wip|";
        for message in vague.split('|') {
            assert!(says_too_little(&prompt([message].into_iter())), "{message}");
        }
        for message in [
            "Add multiply",
            "Support base64",
            "Add Response.json()",
            "Support file upload",
            "Round totals half up",
            "합계를 반올림한다",
            "修复合计金额的舍入错误",
        ] {
            assert!(!says_too_little(message), "{message}");
        }
    }
}
