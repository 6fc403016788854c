//! Finds the function, file and line in the label of a folded stack's frame.

#[derive(Debug, PartialEq)]
pub struct Label<'a> {
    pub function: &'a str,
    /// A source file or a shared library.
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

impl Label<'_> {
    /// Takes a label apart. py-spy writes `FUNCTION (FILE:LINE)`, or `FUNCTION (FILE)` for native code and with
    /// `--nolineno`. Any other label is all function.
    pub fn parse(label: &str) -> Label<'_> {
        if let Some((function, place)) = split_last_parentheses(label) {
            if let Some((file, line)) = file_and_line(place) {
                return Label { function, file: Some(file), line: Some(line) };
            }
            if place.ends_with(".py") || place.starts_with("<frozen ") || is_library(place) {
                return Label { function, file: Some(place), line: None };
            }
        }
        Label { function: label, file: None, line: None }
    }
}

pub fn is_library(file: &str) -> bool {
    file.ends_with(".so") || file.contains(".so.")
}

/// The two parts of `NAME (TEXT)`. Both may have parentheses of their own.
fn split_last_parentheses(label: &str) -> Option<(&str, &str)> {
    let label = label.strip_suffix(')')?;
    let mut depth = 1;
    for (offset, parenthesis) in label.rmatch_indices(['(', ')']) {
        depth += if parenthesis == ")" { 1 } else { -1 };
        if depth == 0 {
            return Some((label[..offset].strip_suffix(' ')?, &label[offset + 1..]));
        }
    }
    None
}

/// Parses `FILE:LINE` or `FILE:LINE:COLUMN`.
fn file_and_line(place: &str) -> Option<(&str, u32)> {
    let (rest, last_number) = split_last_number(place)?;
    let (file, line) = split_last_number(rest).unwrap_or((rest, last_number));
    let looks_like_file = file.contains(['.', '/', '<']);
    looks_like_file.then_some((file, line))
}

fn split_last_number(text: &str) -> Option<(&str, u32)> {
    let (rest, number) = text.rsplit_once(':')?;
    Some((rest, number.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_and_line_are_taken_out_of_a_label() {
        for (label, function, file, line) in [
            ("run (my app/a (old).py:3)", "run", Some("my app/a (old).py"), Some(3)),
            ("<module> (<string>:1)", "<module>", Some("<string>"), Some(1)),
            ("run (a.py)", "run", Some("a.py"), None),
            ("f(void (*)(int)) (a.cpp:7:12)", "f(void (*)(int))", Some("a.cpp"), Some(7)),
            ("0x7f26 (libc.so.6)", "0x7f26", Some("libc.so.6"), None),
        ] {
            assert_eq!(Label::parse(label), Label { function, file, line });
        }
        for label in ["thread (11444)", "(anonymous a.js:3)", "f(a.b:3)", "void (*)(int)", "worker (pool:3)"] {
            assert_eq!(Label::parse(label), Label { function: label, file: None, line: None });
        }
    }
}
