//! Cuts a source file that is too large to keep down to its sampled lines and their surroundings.
//!
//! The other lines stay as empty ones, so every line keeps its number.

use std::fmt::Write;

/// How many lines are kept on each side of a sampled one.
const CONTEXT_LINES: usize = 30;
/// A minified file has all of its code on a few lines.
const MAX_LINE_BYTES: usize = 2000;

/// About `budget_bytes` of `text`. `sampled_lines` count from 1, and the heaviest is first.
pub fn excerpt(text: &str, sampled_lines: &[u32], budget_bytes: usize) -> String {
    let lines: Vec<&str> = text.lines().map(|line| &line[..line.floor_char_boundary(MAX_LINE_BYTES)]).collect();
    let sampled = || sampled_lines.iter().filter_map(|&line| (line as usize).checked_sub(1));
    let surroundings = sampled().flat_map(|index| index.saturating_sub(CONTEXT_LINES)..=index + CONTEXT_LINES);
    let mut is_kept = vec![false; lines.len()];
    let mut bytes_left = budget_bytes;
    for index in sampled().chain(surroundings) {
        if is_kept.get(index) == Some(&false) {
            let Some(rest) = bytes_left.checked_sub(lines[index].len()) else { break };
            bytes_left = rest;
            is_kept[index] = true;
        }
    }

    let mut excerpt = String::new();
    let mut first = 0;
    let end = is_kept.iter().rposition(|&is_kept| is_kept).map_or(0, |last| last + 1);
    for run in is_kept[..end].chunk_by(|left, right| left == right) {
        let next = first + run.len();
        if run[0] {
            excerpt.extend(lines[first..next].iter().flat_map(|line| [line, "\n"]));
        } else {
            excerpt.push_str(&"\n".repeat(run.len() - 1));
            let _ = writeln!(excerpt, "// The run has not kept lines {} to {next}.", first + 1);
        }
        first = next;
    }
    excerpt
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sampled_line_keeps_its_number_and_the_heaviest_its_surroundings_too() {
        let text: String = (1..=1000).map(|number| format!("{number:04}\n")).collect();
        let kept = excerpt(&text, &[500, 100, 5000, 0], 4 * 62);
        let line = |number: usize| kept.lines().nth(number - 1);
        assert_eq!([100, 101, 470, 500, 530].map(line), ["0100", "", "0470", "0500", "0530"].map(Some));
        assert_eq!([line(469), line(531)], [Some("// The run has not kept lines 101 to 469."), None]);
    }
}
