//! Escapes, quotes and shortens text that comes from a target, such as names and command lines.

use std::borrow::Cow;

/// Whether it is a control character, or one that reorders text.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes unprintable characters as escapes, for terminals and logs.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::new();
    for c in text.chars() {
        if is_unprintable(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// A text field of CSV. One that a spreadsheet would run as a formula gets a leading apostrophe.
pub fn csv_field(text: &str) -> String {
    let lines: Vec<_> = text.split('\n').map(printable).collect();
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    let field = format!("{guard}{}", lines.join("\n"));
    if field.is_empty() || field.contains([',', '"', '\n', ';']) {
        format!("\"{}\"", field.replace('"', "\"\""))
    } else {
        field
    }
}

pub fn sql_string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The words as one line that a shell would split into the same words.
pub fn shell_line<S: AsRef<str>>(words: &[S]) -> String {
    let quote = |word: &str| {
        let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-+=/.,:@%".contains(c));
        if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Cuts text to at most `limit` characters, with an ellipsis where some are left out.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.chars().nth(limit).is_none() {
        return Cow::Borrowed(text);
    }
    Cow::Owned(text.chars().take(limit.saturating_sub(1)).chain(['…']).collect())
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A C++ or Rust name without its generic arguments: `Vec<…>::push`. `<Type as Trait>` keeps its type.
pub fn without_generics(name: &str) -> Cow<'_, str> {
    if !name.contains('<') {
        return Cow::Borrowed(name);
    }
    let mut short = String::new();
    // How many generic argument lists are open here.
    let mut hidden = 0usize;
    let mut previous = ' ';
    for c in name.chars() {
        match c {
            '<' if hidden > 0 => hidden += 1,
            '<' if (previous.is_alphanumeric() || previous == '_') && !short.ends_with("operator") => hidden = 1,
            '>' if hidden > 0 && previous != '-' => {
                hidden -= 1;
                if hidden == 0 {
                    short.push_str("<…>");
                }
            }
            _ if hidden == 0 => short.push(c),
            _ => {}
        }
        previous = c;
    }
    if hidden == 0 { Cow::Owned(short) } else { Cow::Borrowed(name) }
}

/// The name in at most `limit` characters. Generic arguments go first, then leading namespaces, then its end.
/// A path loses its beginning.
pub fn shorten(name: &str, limit: usize) -> String {
    let fits = |text: &str| text.chars().nth(limit).is_none();
    if fits(name) {
        return name.to_owned();
    }
    if name.starts_with('/') {
        let end: String = name.chars().skip(name.chars().count() + 1 - limit.max(1)).collect();
        return format!("…{end}");
    }
    let plain = without_generics(name);
    let mut depth = 0i32;
    let mut rest = plain.as_ref();
    for (at, c) in plain.char_indices() {
        if fits(rest) {
            break;
        }
        match c {
            '<' | '(' | '{' => depth += 1,
            '>' | ')' | '}' => depth -= 1,
            // A closure's own name says nothing without the function around it.
            ':' if depth == 0 => rest = plain[at..].strip_prefix("::").filter(|r| !r.starts_with('{')).unwrap_or(rest),
            _ => {}
        }
    }
    clip(rest, limit).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_path_keeps_its_end() {
        assert_eq!(shorten("/var/lib/pg_wal/0001", 12), "…pg_wal/0001");
    }

    #[test]
    fn escapes_never_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2Jb\n\u{202e}é"), r"a\u{1b}[2Jb\n\u{202e}é");
    }

    #[test]
    fn formulas_stay_text_in_csv() {
        assert_eq!(csv_field("=1+1"), "'=1+1");
        assert_eq!(csv_field(" @cmd"), "' @cmd");
        assert_eq!(csv_field("f<a, \"b\">"), "\"f<a, \"\"b\"\">\"");
    }

    #[test]
    fn a_command_line_keeps_its_words() {
        assert_eq!(shell_line(&["sh", "-c", "echo 'a b'", ""]), r"sh -c 'echo '\''a b'\''' ''");
    }

    #[test]
    fn long_names_lose_their_least_telling_parts_first() {
        let name = "std::vector<std::pair<int, int>, std::allocator<int>>::push_back";
        assert_eq!(shorten(name, 30), "std::vector<…>::push_back");
        assert_eq!(shorten(name, 22), "vector<…>::push_back");
        assert_eq!(shorten(name, 6), "push_…");
        assert_eq!(shorten("app::worker::run::{{closure}}", 17), "run::{{closure}}");
        assert_eq!(without_generics("std::operator<< <char>"), "std::operator<< <char>");
        assert_eq!(without_generics("<Vec<fn() -> u8> as Drop>::drop"), "<Vec<…> as Drop>::drop");
    }
}
