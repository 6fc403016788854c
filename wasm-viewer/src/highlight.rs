//! Colours for source and assembly. One small lexer serves every language, since a grammar for each
//! would be several times the size of the whole viewer.

const KEYWORDS: &str = "as asm async auto await bool break case catch chan char class const constexpr continue crate default defer \
    delete do double dyn else enum extern false float fn for func function go goto if impl import in inline int interface let long loop match \
    mod move mut namespace new nil noexcept nullptr operator package private protected pub public range return select self Self short \
    signed sizeof static struct switch template this throw trait true try type typedef typename union unsafe unsigned use using var \
    virtual void volatile where while";

const SCRIPT_KEYWORDS: &str = "and as assert async await break class continue def del elif else except False finally for from global \
    if import in is lambda None nonlocal not or pass raise return True try while with yield";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Plain,
    Keyword,
    Number,
    Text,
    Comment,
}

pub type Line = Vec<(Token, String)>;

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())
}

/// The length of the quoted text that `text` begins with. A lone apostrophe is one of Rust's lifetimes.
fn quoted_length(text: &str, quote: char, is_python: bool) -> Option<usize> {
    let mut is_escaped = false;
    let mut is_end = |c: char| {
        let was_escaped = is_escaped;
        is_escaped = c == '\\' && !was_escaped;
        c == quote && !was_escaped
    };
    let end = text.char_indices().skip(1).find(|(_, c)| is_end(*c))?.0;
    (quote == '"' || is_python || text[1..end].chars().count() == 1 || text[1..].starts_with('\\')).then_some(end + 1)
}

/// In Python, a text in three quotes counts as a comment.
fn tokens(mut rest: &str, in_comment: &mut bool, is_python: bool) -> Line {
    let mut line = Line::new();
    let (keywords, to_end, opens, closes) =
        if is_python { (SCRIPT_KEYWORDS, "#", "\"\"\"", "\"\"\"") } else { (KEYWORDS, "//", "/*", "*/") };
    while let Some(first) = rest.chars().next() {
        let (token, length) = match first {
            _ if *in_comment || rest.starts_with(opens) => {
                let from = if *in_comment { 0 } else { opens.len() };
                let end = rest[from..].find(closes);
                *in_comment = end.is_none();
                (Token::Comment, end.map_or(rest.len(), |end| from + end + closes.len()))
            }
            _ if rest.starts_with(to_end) => (Token::Comment, rest.len()),
            '"' | '\'' => {
                quoted_length(rest, first, is_python).map_or((Token::Plain, 1), |length| (Token::Text, length))
            }
            '#' => (Token::Keyword, 1 + word_length(&rest[1..])),
            _ => match &rest[..word_length(rest)] {
                "" => (Token::Plain, first.len_utf8()),
                word if first.is_ascii_digit() => (Token::Number, word.len()),
                word => (
                    if keywords.split(' ').any(|keyword| keyword == word) { Token::Keyword } else { Token::Plain },
                    word.len(),
                ),
            },
        };
        match line.last_mut() {
            Some((last, text)) if *last == token => text.push_str(&rest[..length]),
            _ => line.push((token, rest[..length].to_owned())),
        }
        rest = &rest[length..];
    }
    line
}

pub fn source(text: &str, is_python: bool) -> Vec<Line> {
    let mut in_comment = false;
    text.lines().map(|line| tokens(line, &mut in_comment, is_python)).collect()
}

/// The first word is the mnemonic.
pub fn instruction(text: &str) -> Line {
    let (mnemonic, operands) = text.split_at(word_length(text));
    std::iter::once((Token::Keyword, mnemonic.to_owned())).chain(tokens(operands, &mut false, false)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn comments_span_lines_and_lifetimes_are_not_text() {
        let lines = source("fn f<'a>(x: &'a u8) { \"\\\" //\"; 0x1f /* if\nif */ if", false);
        let coloured = |line: &Line| {
            line.iter()
                .filter(|(token, _)| *token != Token::Plain)
                .map(|(token, text)| format!("{token:?}:{text}"))
                .collect::<Vec<_>>()
        };
        assert_eq!(coloured(&lines[0]), ["Keyword:fn", "Text:\"\\\" //\"", "Number:0x1f", "Comment:/* if"]);
        assert_eq!(coloured(&lines[1]), ["Comment:if */", "Keyword:if"]);
        assert_eq!(
            coloured(&source("def f(): 7 // 'ab' # if", true)[0]),
            ["Keyword:def", "Number:7", "Text:'ab'", "Comment:# if"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn no_character_is_lost(text in "([\"'\\\\/*# a1é]|\\PC)*", is_python: bool) {
            prop_assert_eq!(source(&text, is_python).into_iter().flatten().map(|(_, part)| part).collect::<String>(), text);
        }
    }
}
