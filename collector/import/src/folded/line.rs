//! Takes a line of folded stacks apart: `main;run;work 12`.

use crate::units::Decimal;

/// Whether a line is a comment or blank. A frame's name may begin with `#`, so a valid stack is never a comment.
pub fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    match line.strip_prefix('#').or(line.strip_prefix("//")) {
        Some(rest) => rest.starts_with([' ', '#']) || !rest.contains(';') || split_count(rest).is_none(),
        None => line.is_empty(),
    }
}

/// The frames and the last word, if that looks like a number.
pub fn split_count(line: &str) -> Option<(&str, &str)> {
    // The start is not trimmed: py-spy writes a sample without frames as a space and its count.
    let (frames, count) = line.trim_end().rsplit_once([' ', '\t', '\u{a0}'])?;
    looks_like_number(count).then_some((frames.trim(), count))
}

pub fn parse_count(word: &str) -> Option<Decimal> {
    // A float cannot hold every large integer.
    if let Ok(integer) = word.parse() {
        return Some(Decimal::from_integer(integer));
    }
    let float: f64 = word.parse().ok()?;
    float.is_finite().then(|| Decimal::from_float(float))
}

/// Whether the text before a count is more like frames than like the other columns of a table of numbers.
pub fn looks_like_stack(frames: &str) -> bool {
    let is_name = |word: &str| !looks_like_number(word) && word.contains(char::is_alphabetic);
    let has_name = frames.split([';', ' ', '\t']).any(is_name);
    has_name && (frames.contains(';') || split_count(frames).is_none())
}

fn looks_like_number(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit()) && word.chars().all(|c| c.is_ascii_digit() || "+-.,eE".contains(c))
}

/// Splits at each semicolon, except one inside square brackets that a space follows, as in Rust's `[u8; 4]`.
pub fn split_frames(text: &str) -> impl Iterator<Item = &str> {
    let mut open_brackets = 0usize;
    let mut next_offset = 0;
    let is_separator = move |character: char| {
        next_offset += character.len_utf8();
        match character {
            '[' => open_brackets += 1,
            ']' => open_brackets = open_brackets.saturating_sub(1),
            ';' if !text[next_offset..].starts_with(' ') => open_brackets = 0,
            _ => {}
        }
        character == ';' && open_brackets == 0
    };
    text.split(is_separator).map(str::trim).filter(|label| !label.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_semicolon_between_frames_separates_them() {
        let frames = |text| split_frames(text).collect::<Vec<_>>();
        assert_eq!(frames("main;drop<[u8; 4]>; run (a.py:3)"), ["main", "drop<[u8; 4]>", "run (a.py:3)"]);
        assert_eq!(frames("operator[;[unknown];é"), ["operator[", "[unknown]", "é"]);
    }

    #[test]
    fn a_comment_that_ends_with_a_number_is_no_stack() {
        assert!(["# total 12", "#version 2", "  // a;b 3", ""].into_iter().all(is_comment));
        assert!(!is_comment("#private;run 3"));
    }
}
