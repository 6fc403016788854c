//! Source maps (ECMA-426), which lead from a place in generated JavaScript to the source that its author wrote.

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use fathom_core::Tid;
use fathom_symbols::open_regular;
use serde::Deserialize;

use crate::bytes::text;

const MAX_MAP_BYTES: u64 = 128 << 20;
const MAX_SEGMENTS: usize = 8 << 20;
const MAX_SOURCES: usize = 100_000;
const MAX_ROOT_BYTES: usize = 1024;
const BYTE_ORDER_MARK: char = '\u{feff}';
const BASE64_DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// Both count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineColumn {
    pub line: u32,
    pub column: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MapFile {
    source_root: Option<String>,
    sources: Vec<Option<String>>,
    #[serde(default)]
    names: Vec<String>,
    mappings: String,
}

/// The origin of the generated code from `from` up to the next segment or the line's end.
struct Segment {
    from: LineColumn,
    /// These two are indices, which are out of range where there is none.
    source: u32,
    name: u32,
    line: u32,
}

pub struct SourceMap {
    sources: Vec<Option<String>>,
    names: Vec<String>,
    /// In order of place.
    segments: Vec<Segment>,
}

impl SourceMap {
    /// Loads the map that a script refers to: a data URL, or a file as the thread `tid` sees it.
    ///
    /// `text` is the script as it runs. A map's file is not used if the script's file has been built again since.
    pub fn load(url: &str, script: &Path, text: &[u16], tid: Tid) -> Option<SourceMap> {
        let script_folder = script.parent().unwrap_or(script);
        if let Some(data) = url.strip_prefix("data:") {
            let (_, encoded) = data.split_once(";base64,")?;
            return SourceMap::parse(&base64::prelude::BASE64_STANDARD.decode(encoded).ok()?, script_folder);
        }
        let path = script_folder.join(path_of_url(url).unwrap_or_else(|| percent_decoded(url)));
        if read_file(script, tid).is_some_and(|on_disk| !is_same_text(&on_disk, text)) {
            return None;
        }
        SourceMap::parse(&read_file(&path, tid)?, path.parent()?)
    }

    fn parse(json: &[u8], folder: &Path) -> Option<SourceMap> {
        let file: MapFile =
            serde_json::from_str(String::from_utf8_lossy(json).trim_start_matches(BYTE_ORDER_MARK)).ok()?;
        let root = file.source_root.as_deref().unwrap_or_default();
        if root.len() > MAX_ROOT_BYTES || file.sources.len() > MAX_SOURCES {
            return None;
        }
        let sources = file.sources.iter().map(|source| Some(source_path(folder, root, source.as_deref()?))).collect();
        Some(SourceMap { sources, names: file.names, segments: parse_segments(&file.mappings)? })
    }

    fn segment_at(&self, place: LineColumn) -> Option<&Segment> {
        let segments_before = self.segments.partition_point(|segment| segment.from <= place);
        let on_line = |segment: &&Segment| segment.from.line == place.line;
        self.segments[..segments_before].last().filter(on_line)
    }

    /// The original file, and the line in it from 1.
    pub fn origin(&self, place: LineColumn) -> Option<(&str, u32)> {
        let segment = self.segment_at(place)?;
        Some((self.sources.get(segment.source as usize)?.as_deref()?, segment.line.checked_add(1)?))
    }

    /// The original name of the identifier that begins at `place`.
    pub fn name_at(&self, place: LineColumn) -> Option<String> {
        let segment = self.segment_at(place).filter(|segment| segment.from == place)?;
        Some(text(self.names.get(segment.name as usize)?.as_bytes()))
    }
}

/// A file as the thread `tid` sees it.
fn read_file(path: &Path, tid: Tid) -> Option<Vec<u8>> {
    let (file, _) = open_regular(&Path::new(&format!("/proc/{tid}/root")).join(path.strip_prefix("/").ok()?)).ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_MAP_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Node drops a module's byte order mark, and keeps a script's.
fn is_same_text(file: &[u8], text: &[u16]) -> bool {
    let running = String::from_utf16_lossy(text);
    String::from_utf8_lossy(file).trim_start_matches(BYTE_ORDER_MARK) == running.trim_start_matches(BYTE_ORDER_MARK)
}

fn parse_segments(mappings: &str) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    // The column, source, original line, original column and name. Each is stored as a step from the one before.
    let mut fields = [0u32; 5];
    for (line, on_line) in (0..).zip(mappings.split(';')) {
        fields[0] = 0;
        for segment in on_line.split(',').filter(|segment| !segment.is_empty()) {
            let mut rest = segment.as_bytes();
            let mut count = 0;
            while !rest.is_empty() {
                let field = fields.get_mut(count)?;
                *field = field.checked_add_signed(take_step(&mut rest)?)?;
                count += 1;
            }
            let [column, source, original_line, _, name] = fields;
            segments.push(Segment {
                from: LineColumn { line, column },
                source: if count >= 4 { source } else { u32::MAX },
                name: if count == 5 { name } else { u32::MAX },
                line: original_line,
            });
            if segments.len() > MAX_SEGMENTS {
                return None;
            }
        }
    }
    segments.sort_by_key(|segment| segment.from);
    Some(segments)
}

/// Takes a number off the front of `digits`. Each digit has five bits of it, and the lowest bit of all is the sign.
fn take_step(digits: &mut &[u8]) -> Option<i32> {
    let mut bits = 0u32;
    for shift in (0..u32::BITS).step_by(5) {
        let digit = memchr::memchr(*digits.split_off_first()?, BASE64_DIGITS)? as u32;
        bits |= (digit & 31) << shift;
        if digit < 32 {
            let magnitude = (bits >> 1) as i32;
            return Some(if bits & 1 == 1 { -magnitude } else { magnitude });
        }
    }
    None
}

/// A source's full path. A URL such as `webpack://app/a.ts` names no file, and stays as it is.
fn source_path(folder: &Path, root: &str, source: &str) -> String {
    let is_absolute = source.starts_with('/') || source.contains("://");
    let joined = if root.is_empty() || is_absolute {
        source.to_owned()
    } else {
        format!("{}/{source}", root.trim_end_matches('/'))
    };
    let path = path_of_url(&joined).unwrap_or(joined);
    if path.contains("://") {
        return text(path.as_bytes());
    }
    let mut normal = PathBuf::new();
    for part in folder.join(path).components() {
        if part != Component::ParentDir || !normal.pop() {
            normal.push(part);
        }
    }
    text(normal.as_os_str().as_encoded_bytes())
}

/// None if it is no `file:` URL.
pub fn path_of_url(url: &str) -> Option<String> {
    let path = url.strip_prefix("file://")?;
    Some(percent_decoded(path.split(['?', '#']).next().unwrap_or(path)))
}

fn percent_decoded(encoded: &str) -> String {
    percent_encoding::percent_decode_str(encoded).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_place_has_the_origin_of_the_segment_before_it_on_its_line() {
        let json = r#"{"sources": ["../src/a.ts", "webpack://app/b.ts"], "names": ["total"],
            "mappings": "AAAA,SAEAA,E;;ICgBA"}"#;
        let map = SourceMap::parse(json.as_bytes(), Path::new("/app/out")).unwrap();
        let origin = |line, column| map.origin(LineColumn { line, column });
        assert_eq!([origin(0, 8), origin(0, 10)], [Some(("/app/src/a.ts", 1)), Some(("/app/src/a.ts", 3))]);
        assert_eq!([origin(0, 11), origin(1, 0), origin(2, 3)], [None; 3]);
        assert_eq!(origin(2, 4), Some(("webpack://app/b.ts", 19)));
        let names = [9, 10].map(|column| map.name_at(LineColumn { line: 0, column }));
        assert_eq!(names, [Some("total".to_owned()), None]);
    }

    #[test]
    fn the_map_of_a_later_build_is_not_used() {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("a.js");
        std::fs::write(&script, "\u{feff}built()").unwrap();
        std::fs::write(folder.path().join("a.map"), "\u{feff}{\"sources\": [\"a.ts\"],\r\n\"mappings\": \"AAAA\"}")
            .unwrap();
        let loads = |running: &str| {
            let text: Vec<u16> = running.encode_utf16().collect();
            SourceMap::load("a.map", &script, &text, Tid(std::process::id())).is_some()
        };
        assert_eq!([loads("built()"), loads("before()")], [true, false]);
    }

    #[test]
    fn a_file_url_becomes_its_path() {
        assert_eq!(path_of_url("file:///my%20app/a.mjs?v=2").unwrap(), "/my app/a.mjs");
        assert_eq!(source_path(Path::new("/out"), "file:///src/", "./a.ts"), "/src/a.ts");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9), ..ProptestConfig::default() })]

        #[test]
        fn any_mappings_are_refused_or_in_order(mappings in "[A-Ia-j/,;]{0,60}") {
            prop_assert!(parse_segments(&mappings).is_none_or(|found| found.is_sorted_by_key(|segment| segment.from)));
        }
    }
}
