//! A script's file and lines, from its text in the target's heap.

use std::path::Path;

use super::heap::{Heap, Object};
use super::layout::WORD;
use super::source_map::{LineColumn, SourceMap, path_of_url};
use crate::bytes::text;

/// A longer script has no lines.
const MAX_SOURCE_UNITS: u32 = 64 << 20;
/// The comments that name a script and its map are among this many of its last lines.
const DIRECTIVE_LINES: usize = 6;
/// How far before a function's parameters its name is looked for, as in `name = async function (`.
const NAME_REACH_UNITS: usize = 32;

/// Tells a script from the others of its process, wherever the collector moves it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ScriptKey {
    /// Each worker thread counts its own.
    id: i32,
    name: String,
    length: u32,
    /// Only of a script without a name.
    address: Option<u64>,
}

impl ScriptKey {
    pub fn of(script: &Object, heap: &Heap) -> Option<ScriptKey> {
        let layout = heap.layout();
        let name = script.field(layout.script_name)?;
        let is_named = heap.object(name)?.instance_type < layout.types.first_nonstring;
        let name = if is_named { heap.name(name)? } else { String::new() };
        Some(ScriptKey {
            id: script.field(layout.script_id)?.smi()?,
            length: heap.string_length(script.field(layout.script_source)?)?,
            address: name.is_empty().then_some(script.address),
            name,
        })
    }
}

pub struct Script {
    /// A path, or a name such as `node:fs`. What `eval` runs may have none.
    file: Option<String>,
    /// Empty if the text is too long.
    line_starts: Vec<u32>,
    /// How many lines of its file come before it.
    first_line: u32,
    mapped: Option<Mapped>,
}

struct Mapped {
    map: SourceMap,
    source: Vec<u16>,
}

/// A file, and a line in it from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place<'a> {
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

impl Script {
    pub fn read(key: &ScriptKey, script: &Object, heap: &Heap) -> Option<Script> {
        let layout = heap.layout();
        let pointer = script.field(layout.script_source)?;
        let source = if key.length <= MAX_SOURCE_UNITS { heap.code_units(pointer, key.length)? } else { Vec::new() };
        // If the text has moved meanwhile, other objects may have been read in its place.
        if heap.string_length(pointer)? != key.length {
            return None;
        }
        let line_starts = line_starts(&source);
        let name = Some(key.name.clone()).filter(|name| !name.is_empty());
        let name = name.or_else(|| directive("sourceURL", &source, &line_starts));
        let file = name.map(|name| text(path_of_url(&name).unwrap_or(name).as_bytes()));
        let map = directive("sourceMappingURL", &source, &line_starts)
            .and_then(|url| SourceMap::load(&url, Path::new(file.as_deref().unwrap_or_default()), &source, heap.tid()));
        Some(Script {
            file,
            line_starts,
            first_line: script.field(layout.script_name + WORD)?.count().unwrap_or(0),
            mapped: map.map(|map| Mapped { map, source }),
        })
    }

    fn line_column(&self, offset: u32) -> Option<LineColumn> {
        let line = self.line_starts.partition_point(|&start| start <= offset).checked_sub(1)?;
        Some(LineColumn { line: line as u32, column: offset - self.line_starts[line] })
    }

    /// The place in the script itself.
    pub fn place(&self, offset: u32) -> Place<'_> {
        let line = self.line_column(offset).and_then(|place| (place.line + 1).checked_add(self.first_line));
        Place { file: self.file.as_deref(), line }
    }

    /// The place that the script's source map gives.
    pub fn original_place(&self, offset: u32) -> Option<Place<'_>> {
        let (file, line) = self.mapped.as_ref()?.map.origin(self.line_column(offset)?)?;
        Some(Place { file: Some(file), line: Some(line) })
    }

    /// What the source map calls the function `name` that begins at `start`.
    pub fn original_name(&self, name: &str, start: u32) -> Option<String> {
        let Mapped { map, source } = self.mapped.as_ref()?;
        let name: Vec<u16> = name.encode_utf16().collect();
        let is_in_identifier = |offset: usize| {
            let character = source.get(offset).and_then(|&unit| char::from_u32(unit.into()));
            character.is_some_and(|character| character.is_alphanumeric() || matches!(character, '_' | '$'))
        };
        let last = (start as usize).checked_sub(name.len()).filter(|_| !name.is_empty())?;
        let offset = (last.saturating_sub(NAME_REACH_UNITS)..=last).rev().find(|&offset| {
            let end = offset + name.len();
            source.get(offset..end) == Some(&name)
                && !is_in_identifier(offset.wrapping_sub(1))
                && !is_in_identifier(end)
        })?;
        map.name_at(self.line_column(offset as u32)?)
    }
}

fn line_starts(source: &[u16]) -> Vec<u32> {
    const LINE_FEED: u16 = 0x0a;
    const CARRIAGE_RETURN: u16 = 0x0d;
    const SEPARATORS: [u16; 2] = [0x2028, 0x2029];
    let mut starts = Vec::from_iter((!source.is_empty()).then_some(0));
    for (offset, &unit) in source.iter().enumerate() {
        let is_lone_return = unit == CARRIAGE_RETURN && source.get(offset + 1) != Some(&LINE_FEED);
        if unit == LINE_FEED || is_lone_return || SEPARATORS.contains(&unit) {
            starts.push(offset as u32 + 1);
        }
    }
    starts
}

/// The value of a comment such as `//# sourceMappingURL=a.js.map`, on one of the last lines.
fn directive(name: &str, source: &[u16], line_starts: &[u32]) -> Option<String> {
    let prefix: Vec<u16> = format!("//# {name}=").encode_utf16().collect();
    let mut last_lines = line_starts.iter().rev().take(DIRECTIVE_LINES);
    let rest = last_lines.find_map(|&start| source[start as usize..].strip_prefix(prefix.as_slice()))?;
    String::from_utf16_lossy(rest).lines().next().map(|value| value.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_end_as_in_javascript_and_the_last_directive_counts() {
        let text = "a\r\nb\rc\u{2028}//# sourceURL=old\n//# sourceURL=new.js\n//# other=1\n";
        let source: Vec<u16> = text.encode_utf16().collect();
        let starts = line_starts(&source);
        assert_eq!(starts[..4], [0, 3, 5, 7]);
        assert_eq!(directive("sourceURL", &source, &starts).unwrap(), "new.js");
        assert_eq!(directive("sourceMappingURL", &source, &starts), None);
    }
}
