//! A program's output as a terminal would have shown it: in colour, and without its escape sequences.

use std::iter::Peekable;
use std::str::Chars;

use fathom_schemas::text::printable;

const ESCAPE: char = '\u{1b}';
const BELL: char = '\u{7}';
/// The terminal's eight colours. Black and white are the page's own text, so that they can be read in both themes.
const COLOURS: [&str; 8] = ["", "red", "green", "yellow", "blue", "magenta", "cyan", ""];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    /// One of `COLOURS`.
    pub colour: &'static str,
    pub is_bold: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub style: Style,
    pub text: String,
}

impl Style {
    /// Applies the parameters of a Select Graphic Rendition sequence, such as `1;31`.
    fn apply(&mut self, parameters: &str) {
        let mut codes = parameters.split(';').map(|code| if code.is_empty() { Some(0) } else { code.parse().ok() });
        while let Some(code) = codes.next() {
            match code.unwrap_or(usize::MAX) {
                0 => *self = Style::default(),
                1 => self.is_bold = true,
                22 => self.is_bold = false,
                code @ (30..=37 | 90..=97) => self.colour = COLOURS[code % 10],
                39 => self.colour = "",
                // An index into 256 colours follows a 5, and red, green and blue follow a 2.
                code @ (38 | 48) => {
                    let is_indexed = codes.next() == Some(Some(5));
                    let last = codes.nth(if is_indexed { 0 } else { 2 }).flatten();
                    if code == 38 {
                        self.colour =
                            last.filter(|&index| is_indexed && index < 16).map_or("", |index| COLOURS[index % 8]);
                    }
                }
                _ => {}
            }
        }
    }
}

/// Reads the rest of an escape sequence, and changes `style` if the sequence does.
fn read_sequence(letters: &mut Peekable<Chars>, style: &mut Style) {
    match letters.next() {
        Some('[') => {
            let parameters: String =
                std::iter::from_fn(|| letters.next_if(|letter| (' '..='?').contains(letter))).collect();
            if letters.next() == Some('m') {
                style.apply(&parameters);
            }
        }
        // A window's title or a link, up to its terminator.
        Some(']') => {
            while letters.next_if(|letter| ![BELL, ESCAPE].contains(letter)).is_some() {}
            letters.next_if_eq(&BELL);
        }
        // The choice of a character set.
        Some('(' | ')') => _ = letters.next(),
        _ => {}
    }
}

fn append(pieces: &mut Vec<Piece>, style: Style, text: &str) {
    match pieces.last_mut() {
        Some(last) if last.style == style => last.text.push_str(text),
        _ => pieces.push(Piece { style, text: text.to_owned() }),
    }
}

/// The output in pieces of one style each. Of a line that was drawn several times, as a progress bar is, the last stays.
pub fn pieces(output: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut style = Style::default();
    for line in output.lines() {
        let mut line_pieces = Vec::new();
        let mut is_redrawn = false;
        let mut letters = line.chars().peekable();
        while let Some(letter) = letters.next() {
            match letter {
                ESCAPE => read_sequence(&mut letters, &mut style),
                '\r' => is_redrawn = true,
                _ => {
                    if std::mem::take(&mut is_redrawn) {
                        line_pieces.clear();
                    }
                    let mut buffer = [0; 4];
                    let text: &str = letter.encode_utf8(&mut buffer);
                    append(&mut line_pieces, style, &if letter == '\t' { text.into() } else { printable(text) });
                }
            }
        }
        for piece in line_pieces {
            append(&mut pieces, piece.style, &piece.text);
        }
        append(&mut pieces, style, "\n");
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_stay_and_other_sequences_go() {
        let output = "\x1b]0;title\x07\x1b[1;31merror\x1b(B\x1b[m: \x1b[38;5;10mok\x1b[0m\x1b[2K\n10%\r99%\r\n\u{202e}";
        let shown = |piece: &Piece| {
            format!("{}{}<{}>", piece.style.colour, if piece.style.is_bold { "!" } else { "" }, piece.text)
        };
        assert_eq!(String::from_iter(pieces(output).iter().map(shown)), "red!<error><: >green<ok><\n99%\n\\u{202e}\n>");
    }
}
