//! Prints messages on standard error. Control characters are escaped on the way.

use std::io::{self, Write};

use fathom_schemas::text::printable;

/// Escapes every control character but line ends and tabs, as names come from targets and from other people's files.
pub fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for piece in text.split_inclusive(['\n', '\t']) {
        let content = piece.trim_end_matches(['\n', '\t']);
        escaped.push_str(&printable(content));
        escaped.push_str(&piece[content.len()..]);
    }
    escaped
}

/// Prints to standard error. Write errors are ignored: a terminal that has hung up must not end this process before the
/// run is saved.
pub fn print_stderr(text: &str) {
    let _ = io::stderr().write_all(escape_controls(text).as_bytes());
}

pub fn print_note(message: &str) {
    print_message("note", message);
}

pub fn print_warning(message: &str) {
    print_message("warning", message);
}

pub fn print_error(message: &str) {
    print_message("error", message);
}

fn print_message(level: &str, message: &str) {
    print_stderr(&format!("fathom: {level}: {}\n", printable(&with_full_stop(message))));
}

/// Ends a message with a full stop. One that ends with a command in backticks gets none, so that the command is easy to
/// copy.
pub fn with_full_stop(message: &str) -> String {
    if message.ends_with(['.', '`']) { message.to_owned() } else { format!("{message}.") }
}
