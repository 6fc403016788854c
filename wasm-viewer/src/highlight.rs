//! Colours for source and assembly. One small lexer serves C, C++, Rust and Go, since a grammar for each
//! would be several times the size of the whole viewer.

const KEYWORDS: &str = "as asm async auto await bool break case catch chan char class const constexpr continue crate default defer \
    delete do double dyn else enum extern false float fn for func go goto if impl import in inline int interface let long loop match \
    mod move mut namespace new nil noexcept nullptr operator package private protected pub public range return select self Self short \
    signed sizeof static struct switch template this throw trait true try type typedef typename union unsafe unsigned use using var \
    virtual void volatile where while";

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
fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    let mut is_end = |c: char| {
        let was_escaped = is_escaped;
        is_escaped = c == '\\' && !was_escaped;
        c == quote && !was_escaped
    };
    let end = text.char_indices().skip(1).find(|(_, c)| is_end(*c))?.0;
    (quote == '"' || text[1..end].chars().count() == 1 || text[1..].starts_with('\\')).then_some(end + 1)
}

fn tokens(mut rest: &str, in_comment: &mut bool) -> Line {
    let mut line = Line::new();
    while let Some(first) = rest.chars().next() {
        let (token, length) = match first {
            _ if *in_comment || rest.starts_with("/*") => {
                let end = rest.find("*/");
                *in_comment = end.is_none();
                (Token::Comment, end.map_or(rest.len(), |end| end + 2))
            }
            '/' if rest.starts_with("//") => (Token::Comment, rest.len()),
            '"' | '\'' => quoted_length(rest, first).map_or((Token::Plain, 1), |length| (Token::Text, length)),
            '#' => (Token::Keyword, 1 + word_length(&rest[1..])),
            _ => match &rest[..word_length(rest)] {
                "" => (Token::Plain, first.len_utf8()),
                word if first.is_ascii_digit() => (Token::Number, word.len()),
                word => (
                    if KEYWORDS.split(' ').any(|keyword| keyword == word) { Token::Keyword } else { Token::Plain },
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

pub fn source(text: &str) -> Vec<Line> {
    let mut in_comment = false;
    text.lines().map(|line| tokens(line, &mut in_comment)).collect()
}

/// The first word is the mnemonic.
pub fn instruction(text: &str) -> Line {
    let (mnemonic, operands) = text.split_at(word_length(text));
    std::iter::once((Token::Keyword, mnemonic.to_owned())).chain(tokens(operands, &mut false)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn comments_span_lines_and_lifetimes_are_not_text() {
        let lines = source("fn f<'a>(x: &'a u8) { \"\\\" //\"; 0x1f /* if\nif */ if");
        let coloured = |line: &Line| {
            line.iter()
                .filter(|(token, _)| *token != Token::Plain)
                .map(|(token, text)| format!("{token:?}:{text}"))
                .collect::<Vec<_>>()
        };
        assert_eq!(coloured(&lines[0]), ["Keyword:fn", "Text:\"\\\" //\"", "Number:0x1f", "Comment:/* if"]);
        assert_eq!(coloured(&lines[1]), ["Comment:if */", "Keyword:if"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn no_character_is_lost(text in "([\"'\\\\/*# a1é]|\\PC)*") {
            prop_assert_eq!(source(&text).into_iter().flatten().map(|(_, part)| part).collect::<String>(), text);
        }
    }
}
