//! The hunks that turn one text into another, as git writes them.

use std::io::{self, Write};

use bstr::ByteSlice;
use similar::TextDiff;
use similar::udiff::UnifiedHunkHeader;

const CONTEXT: usize = 3;
const LONGEST_HEADING: usize = 80;

pub fn write(old: &[u8], new: &[u8], output: &mut impl Write) -> io::Result<()> {
    let [old_lines, new_lines] = [old, new].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    // `diff_lines` would end a line there, and git does not.
    let has_lone_return = |text: &[u8]| text.find_iter("\r").any(|at| text.get(at + 1) != Some(&b'\n'));
    let groups = match has_lone_return(old) || has_lone_return(new) {
        true => TextDiff::from_slices(&old_lines, &new_lines).grouped_ops(CONTEXT),
        false => TextDiff::configure().indent_heuristic(true).diff_lines(old, new).grouped_ops(CONTEXT),
    };
    let (mut above, mut searched) = (None, 0);
    for group in groups {
        let start = group[0].old_range().start;
        above = old_lines[searched..start].iter().rev().find_map(|line| heading(line)).or(above);
        searched = start;
        write!(output, "{}", UnifiedHunkHeader::new(&group))?;
        above.iter().try_for_each(|heading| output.write_all(&[b" ", *heading].concat()))?;
        writeln!(output)?;
        for change in group.iter().flat_map(|step| step.iter_changes(&old_lines, &new_lines)) {
            write!(output, "{}", change.tag())?;
            output.write_all(change.value())?;
            if !change.value().ends_with(b"\n") {
                writeln!(output, "\n\\ No newline at end of file")?;
            }
        }
    }
    Ok(())
}

/// A line that starts with a word, such as a function's first, tells where the hunks below it are.
fn heading(line: &[u8]) -> Option<&[u8]> {
    line.first().filter(|first| first.is_ascii_alphabetic() || b"_$".contains(first))?;
    let start = line[..line.len().min(LONGEST_HEADING)].utf8_chunks().next()?;
    Some(start.valid().trim_ascii_end().as_bytes())
}
