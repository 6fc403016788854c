//! Colours for source and assembly. One small lexer serves every language, since a grammar for each
//! would be several times the size of the whole viewer.

const KEYWORDS: &str = "\
    as asm async auto await bool break case catch chan char class const constexpr continue crate default defer \
    delete do double dyn else enum extern false float fn for func function go goto if impl import in inline int \
    interface let long loop match mod move mut namespace new nil noexcept nullptr operator package private protected \
    pub public range return select self Self short signed sizeof static struct switch template this throw trait true \
    try type typedef typename union unsafe unsigned use using var virtual void volatile where while";

const PYTHON_KEYWORDS: &str = "\
    and as assert async await break class continue def del elif else except False finally for from global if import \
    in is lambda None nonlocal not or pass raise return True try while with yield";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Plain,
    Keyword,
    Number,
    String,
    Comment,
}

/// The little that the lexer needs to know of a language.
pub struct Syntax {
    keywords: &'static str,
    line_comment: &'static str,
    block_comment_start: &'static str,
    block_comment_end: &'static str,
    /// If not, apostrophes quote only one character, and a lone one is a Rust lifetime.
    has_single_quoted_strings: bool,
}

/// C, C++, Rust, Go, Java and JavaScript.
pub const C_LIKE: Syntax = Syntax {
    keywords: KEYWORDS,
    line_comment: "//",
    block_comment_start: "/*",
    block_comment_end: "*/",
    has_single_quoted_strings: false,
};

/// A string in three quotes counts as a comment.
pub const PYTHON: Syntax = Syntax {
    keywords: PYTHON_KEYWORDS,
    line_comment: "#",
    block_comment_start: "\"\"\"",
    block_comment_end: "\"\"\"",
    has_single_quoted_strings: true,
};

/// The pieces of one line, in order.
pub type Line = Vec<(Token, String)>;

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())
}

/// The length of the string or character literal that `text` begins with, if it ends on this line.
fn quoted_length(text: &str, quote: char, syntax: &Syntax) -> Option<usize> {
    let mut is_escaped = false;
    for (end, c) in text.char_indices().skip(1) {
        if c == quote && !is_escaped {
            let content = &text[1..end];
            let is_character = content.chars().count() == 1 || content.starts_with('\\');
            return (quote == '"' || syntax.has_single_quoted_strings || is_character).then_some(end + 1);
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    None
}

struct Lexer<'a> {
    syntax: &'a Syntax,
    /// A block comment goes on from one line to the next.
    is_in_comment: bool,
}

impl Lexer<'_> {
    /// The kind and length of the token that `rest` begins with. `first` is its first character.
    fn next_token(&mut self, rest: &str, first: char) -> (Token, usize) {
        let syntax = self.syntax;
        if self.is_in_comment || rest.starts_with(syntax.block_comment_start) {
            let from = if self.is_in_comment { 0 } else { syntax.block_comment_start.len() };
            let end = rest[from..].find(syntax.block_comment_end);
            self.is_in_comment = end.is_none();
            return (Token::Comment, end.map_or(rest.len(), |end| from + end + syntax.block_comment_end.len()));
        }
        if rest.starts_with(syntax.line_comment) {
            return (Token::Comment, rest.len());
        }
        let word = &rest[..word_length(rest)];
        match first {
            '"' | '\'' => {
                quoted_length(rest, first, syntax).map_or((Token::Plain, 1), |length| (Token::String, length))
            }
            // A directive of the preprocessor, or an attribute.
            '#' => (Token::Keyword, 1 + word_length(&rest[1..])),
            '0'..='9' => (Token::Number, word.len()),
            _ if word.is_empty() => (Token::Plain, first.len_utf8()),
            _ if syntax.keywords.split(' ').any(|keyword| keyword == word) => (Token::Keyword, word.len()),
            _ => (Token::Plain, word.len()),
        }
    }

    /// Splits a line into tokens. Neighbours of one kind are joined.
    fn line(&mut self, mut rest: &str) -> Line {
        let mut line = Line::new();
        while let Some(first) = rest.chars().next() {
            let (token, length) = self.next_token(rest, first);
            match line.last_mut() {
                Some((last, text)) if *last == token => text.push_str(&rest[..length]),
                _ => line.push((token, rest[..length].to_owned())),
            }
            rest = &rest[length..];
        }
        line
    }
}

pub fn source(text: &str, syntax: &Syntax) -> Vec<Line> {
    let mut lexer = Lexer { syntax, is_in_comment: false };
    text.lines().map(|line| lexer.line(line)).collect()
}

/// Colours an instruction, whose first word is the mnemonic.
pub fn instruction(text: &str) -> Line {
    let (mnemonic, operands) = text.split_at(text.find(' ').unwrap_or(text.len()));
    let mut line = Lexer { syntax: &C_LIKE, is_in_comment: false }.line(operands);
    // In Arm's assembly, `#` begins a number.
    for (token, _) in line.iter_mut().filter(|(_, piece)| piece.starts_with('#')) {
        *token = Token::Number;
    }
    line.insert(0, (Token::Keyword, mnemonic.to_owned()));
    line
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn comments_span_lines_and_lifetimes_are_not_text() {
        let lines = source("fn f<'a>(x: &'a u8) { \"\\\" //\"; 0x1f /* if\nif */ if", &C_LIKE);
        let coloured = |line: &Line| {
            line.iter()
                .filter(|(token, _)| *token != Token::Plain)
                .map(|(token, text)| format!("{token:?}:{text}"))
                .collect::<Vec<_>>()
        };
        assert_eq!(coloured(&lines[0]), ["Keyword:fn", "String:\"\\\" //\"", "Number:0x1f", "Comment:/* if"]);
        assert_eq!(coloured(&lines[1]), ["Comment:if */", "Keyword:if"]);
        assert_eq!(
            coloured(&source("def f(): 7 // 'ab' # if", &PYTHON)[0]),
            ["Keyword:def", "Number:7", "String:'ab'", "Comment:# if"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn no_character_is_lost(text in "([\"'\\\\/*# a1é]|\\PC)*", is_python: bool) {
            let lines = source(&text, if is_python { &PYTHON } else { &C_LIKE });
            prop_assert_eq!(lines.into_iter().flatten().map(|(_, part)| part).collect::<String>(), text);
        }
    }
}
