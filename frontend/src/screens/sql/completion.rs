//! Suggests the tables, columns and keywords that the word at the caret may be the start of.

use fathom_calls::CompactSort;

const MAX_SUGGESTIONS: usize = 8;
const MIN_PREFIX_CHARS: usize = 2;
const KEYWORDS: &str = "select distinct from where group order having limit join using between case count sum avg \
    coalesce desc like with shaped_frames";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Completion {
    pub suggestions: Vec<&'static str>,
    /// The word that a suggestion replaces, in UTF-16 units, as the browser counts.
    pub start: u32,
    pub end: u32,
    /// Where the word begins on screen: a line, and characters into it.
    pub line: usize,
    pub column: usize,
}

/// The names that begin with `prefix`. Those of the tables that the query has come first.
fn suggestions(query: &str, prefix: &str) -> Vec<&'static str> {
    let mut tables = fathom_schemas::sql::tables();
    tables.compact_sort_by_key(|table| !query.contains(table.name));
    let table_names = tables.iter().map(|table| table.name);
    let column_names = tables.iter().flat_map(|table| table.columns.iter().map(|column| column.name));
    let mut suggestions = Vec::new();
    for name in table_names.chain(column_names).chain(KEYWORDS.split(' ')) {
        if name.starts_with(prefix) && name != prefix && !suggestions.contains(&name) {
            suggestions.push(name);
        }
    }
    suggestions.truncate(MAX_SUGGESTIONS);
    suggestions
}

pub fn complete(query: &str, caret: u32) -> Option<Completion> {
    let units_before_caret: Vec<_> = query.encode_utf16().take(caret as usize).collect();
    let before_caret = String::from_utf16_lossy(&units_before_caret);
    let before_word = before_caret.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let word = before_caret[before_word.len()..].to_ascii_lowercase();
    let is_in_string = before_word.matches('\'').count() % 2 == 1;
    if word.len() < MIN_PREFIX_CHARS || is_in_string {
        return None;
    }
    let suggestions = suggestions(query, &word);
    if suggestions.is_empty() {
        return None;
    }
    Some(Completion {
        suggestions,
        start: caret - word.len() as u32,
        end: caret,
        line: before_word.matches('\n').count(),
        column: before_word.rsplit('\n').next().unwrap_or_default().chars().count(),
    })
}
