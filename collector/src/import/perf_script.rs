//! The text that `perf script` prints: a heading for each sample, then a line for each frame.

use fathom_schemas::events::{COUNT, CPU_TIME, NANOSECONDS};
use fathom_schemas::stored::{Frame, Sample, module_kind};
use fathom_schemas::text::{clip, file_name};
use rustc_hash::FxHashMap;

use super::foreign::LineTally;
use super::input::{Line, Lines};
use super::limits::check_depth;
use super::perf_data::{is_clock, plain_event_name};
use super::sketch::{KERNEL, Sketch, UNKNOWN, frame};
use super::{beyond, cut};
use crate::Result;
use crate::symbols::demangle;

const FORMAT: &str = "perf script text";
/// Linux keeps 15 bytes of a name.
const MAX_THREAD_NAME_CHARS: usize = 100;
const INLINED: &str = "inlined";
/// A sample's lines are held until its end, as they begin with its innermost frame.
const MAX_SAMPLE_BYTES: usize = 64 << 20;

#[derive(Debug, Default, PartialEq)]
struct Heading<'a> {
    name: &'a str,
    pid: u32,
    tid: u32,
    cpu: Option<u32>,
    time_ns: Option<i64>,
    period: Option<i64>,
    event: &'a str,
    /// The only frame of a sample that has no call chain.
    rest: &'a str,
}

fn last_word(text: &str) -> (&str, &str) {
    text.trim_end().rsplit_once([' ', '\t']).unwrap_or(("", text.trim_end()))
}

fn first_word(text: &str) -> (&str, &str) {
    text.trim_start().split_once([' ', '\t']).unwrap_or((text.trim_start(), ""))
}

fn ids(word: &str) -> Option<(u32, u32)> {
    let (pid, tid) = word.split_once('/').unwrap_or((word, word));
    Some((pid.parse::<i32>().ok()? as u32, tid.parse::<i32>().ok()? as u32))
}

fn nanoseconds(word: &str) -> Option<i64> {
    let (seconds, fraction) = word.split_once('.').filter(|(_, fraction)| (1..=9).contains(&fraction.len()))?;
    let fraction = i64::from(fraction.parse::<u32>().ok()?) * 10i64.pow(9 - fraction.len() as u32);
    Some(i64::from(seconds.parse::<u32>().ok()?) * 1_000_000_000 + fraction)
}

/// `NAME [PID/]TID [[CPU]] [TIME:] [PERIOD] [EVENT:]`, where the colon at `colon` is the first of these.
fn heading_at(line: &str, colon: usize) -> Option<Heading<'_>> {
    let ((mut before, word), mut rest) = (last_word(&line[..colon]), &line[colon + 1..]);
    let mut heading = Heading { time_ns: nanoseconds(word), event: word, ..Heading::default() };
    if heading.time_ns.is_some() {
        heading.period = first_word(rest)
            .0
            .parse()
            .ok()
            .filter(|_| first_word(first_word(rest).1).0.ends_with(':') || first_word(rest).1.trim().is_empty());
        rest = if heading.period.is_some() { first_word(rest).1 } else { rest };
        (heading.event, rest) = match first_word(rest) {
            (word, after) if word.ends_with(':') || word.starts_with("PERF_RECORD_") => {
                (word.trim_end_matches(':'), after)
            }
            _ => ("", rest),
        };
    } else if let (earlier, word) = last_word(before)
        && (ids(last_word(earlier).1).is_some() || last_word(earlier).1.ends_with(']'))
        && let Ok(period) = word.parse()
    {
        (before, heading.period) = (earlier, Some(period));
    }
    heading.cpu = last_word(before)
        .1
        .strip_prefix('[')
        .and_then(|cpu| cpu.strip_suffix(']')?.parse::<i32>().ok())
        .map(|cpu| cpu.max(0) as u32);
    let (name, word) = last_word(if heading.cpu.is_some() { last_word(before).0 } else { before });
    (heading.pid, heading.tid) = ids(word)?;
    Some(Heading { name: name.trim(), rest: rest.trim(), ..heading }).filter(|heading| !heading.name.is_empty())
}

fn heading(line: &str) -> Option<Heading<'_>> {
    let is_last = |&colon: &usize| line[colon + 1..].chars().next().is_none_or(char::is_whitespace);
    let colons =
        line.match_indices(':').map(|(colon, _)| colon).filter(is_last).filter(|_| !line.starts_with(['\t', '#']));
    colons.take(3).find_map(|colon| heading_at(line, colon))
}

/// The address, symbol and module of `ADDRESS SYMBOL[+OFFSET] [(MODULE)]`.
fn place(line: &str) -> Option<(u64, &str, Option<&str>)> {
    let (address, rest) = first_word(line);
    let (address, rest) = (u64::from_str_radix(address, 16).ok()?, rest.trim());
    let opening = rest.find(" (/").or(rest.rfind(" (")).map(|at| at + 1).or(rest.starts_with('(').then_some(0));
    let (symbol, module) = match opening.filter(|_| rest.ends_with(')')) {
        Some(at) => (rest[..at].trim_end(), Some(&rest[at + 1..rest.len() - 1])),
        None => (rest, None),
    };
    let offset = symbol.rsplit_once("+0x").filter(|(_, offset)| offset.chars().all(|c| c.is_ascii_hexdigit()));
    Some((address, offset.map_or(symbol, |(name, _)| name), module))
}

pub fn is_it(head: &str) -> bool {
    let mut lines =
        head.split(['\n', '\r']).filter(|line| !line.trim().is_empty() && !line.starts_with('#')).take(20).peekable();
    while let Some(line) = lines.next() {
        let has_frame = lines.peek().is_some_and(|next| next.starts_with([' ', '\t']) && place(next).is_some());
        if heading(line).is_some_and(|heading| has_frame || (heading.time_ns.is_some() && !line.contains(';'))) {
            return true;
        }
    }
    false
}

/// A frame's line, and the `file:line` that `-F +srcline` prints below it.
type Printed = (String, Option<(String, u32)>);

#[derive(Default)]
struct Reader {
    events: FxHashMap<(String, bool), u8>,
    locations: FxHashMap<Vec<Printed>, u32>,
    origin_ns: Option<i64>,
    sample: Option<Sample>,
    frames: Vec<Printed>,
    sample_bytes: usize,
    lines: LineTally,
    /// The frame in the heading, which counts only if none follows.
    leaf: Option<String>,
    has_modules: bool,
}

/// `printed` are the frames at one address, innermost first.
fn location(printed: &[Printed], sketch: &mut Sketch) -> Result<u32> {
    let path = printed.last().and_then(|(line, _)| place(line)?.2).filter(|path| *path != INLINED).unwrap_or(UNKNOWN);
    let module = match path.trim_end_matches(" (deleted)") {
        path if path.starts_with("[kernel") || path.contains("vmlinux") || path.contains(".ko") => {
            sketch.module(KERNEL, module_kind::KERNEL)
        }
        path if file_name(path).starts_with("jitted-") || path.ends_with(".map") => {
            sketch.module("[jit]", module_kind::JIT)
        }
        path => sketch.module(path, module_kind::IMPORTED),
    };
    let described = |(line, source): &Printed| match place(line).unwrap_or_default() {
        (address, "" | UNKNOWN, _) if path != UNKNOWN => Frame::unnamed(0, &module.row, address),
        (_, symbol, _) => {
            let name = if symbol.contains(' ') { symbol.to_owned() } else { demangle(symbol).name };
            let (file, line) = source.as_ref().map(|(file, line)| (file.as_str(), *line)).unzip();
            // The file is that of the line, which may be inlined code's.
            Frame { defined_in: None, ..frame(&name, file, line) }
        }
    };
    let frames = printed.iter().map(described).collect();
    sketch.named(&module, frames)
}

impl Reader {
    fn begin(&mut self, heading: &Heading, sketch: &mut Sketch) -> Result<()> {
        let key = (heading.event.to_owned(), heading.period.is_some());
        let event = match self.events.get(&key) {
            Some(&event) => event,
            None if key.1 && is_clock(&key.0) => sketch.event(CPU_TIME, NANOSECONDS, 0)?,
            None => sketch.event(&plain_event_name(&key.0), COUNT, 1 + self.events.len())?,
        };
        let key_bytes = key.0.len();
        if self.events.insert(key, event).is_none() {
            sketch.hold_names(key_bytes)?;
        }
        let thread = sketch.thread(heading.pid, heading.tid, heading.name)?;
        clip(heading.name, MAX_THREAD_NAME_CHARS).as_ref().clone_into(&mut sketch.threads[thread as usize].name);
        sketch.import.has_times |= heading.time_ns.is_some();
        sketch.import.has_cpus |= heading.cpu.is_some();
        let time_ns = heading.time_ns.map_or(0, |time_ns| time_ns - *self.origin_ns.get_or_insert(time_ns));
        self.sample = Some(Sample {
            time_ns,
            thread,
            cpu: heading.cpu.unwrap_or(0),
            event,
            weight: heading.period.unwrap_or(1),
            ..Sample::default()
        });
        self.leaf = place(heading.rest).map(|_| heading.rest.to_owned());
        Ok(())
    }

    fn location(&mut self, printed: &[Printed], sketch: &mut Sketch) -> Result<u32> {
        if let Some(&known) = self.locations.get(printed) {
            return Ok(known);
        }
        let bytes = |(line, source): &Printed| {
            size_of::<Printed>() + line.len() + source.as_ref().map_or(0, |(file, _)| file.len())
        };
        sketch.hold_names(printed.iter().map(bytes).sum())?;
        let new = location(printed, sketch)?;
        self.locations.insert(printed.to_vec(), new);
        Ok(new)
    }

    fn end(&mut self, sketch: &mut Sketch) -> Result<()> {
        self.sample_bytes = 0;
        let Some(sample) = self.sample.take() else { return Ok(()) };
        let mut frames = std::mem::take(&mut self.frames);
        frames.extend(self.leaf.take().filter(|_| frames.is_empty()).map(|leaf| (leaf, None)));
        let is_inlined_into = |inner: &Printed, outer: &Printed| {
            inner.0.ends_with("(inlined)") && first_word(&inner.0).0 == first_word(&outer.0).0
        };
        let mut locations = Vec::new();
        for printed in frames.chunk_by(is_inlined_into) {
            locations.push(self.location(printed, sketch)?);
        }
        let stack = sketch.path(locations.into_iter().rev())?;
        sketch.sample(Sample { stack, ..sample })
    }

    fn take(&mut self, Line { text, number, is_ended }: Line, sketch: &mut Sketch) -> Result<()> {
        let at = || format!("line {number}");
        // perf ends a sample with a blank line, but the next heading does so too, and editors add blank lines.
        if text.trim().is_empty() || text.starts_with('#') {
            return Ok(());
        }
        if let Some(heading) = heading(text) {
            self.lines.add_fitting();
            self.end(sketch)?;
            if heading.event.starts_with("PERF_RECORD_") {
                sketch.skip("of other kinds than samples", at);
                return Ok(());
            }
            return self.begin(&heading, sketch);
        }
        let source = text
            .trim()
            .trim_end_matches(" (inlined)")
            .rsplit_once(':')
            .and_then(|(file, line)| Some((file.to_owned(), line.parse().ok()?)));
        match (place(text).filter(|_| self.sample.is_some()), self.frames.last_mut()) {
            (Some((.., None)), _) if !is_ended && self.has_modules => return Err(cut(format!("at {}", at()))),
            (Some((.., module)), _) => {
                self.has_modules |= module.is_some();
                self.frames.push((text.trim().to_owned(), None));
                check_depth(self.frames.len())?;
            }
            (None, Some((line, known @ None)))
                if text.starts_with("  ") && (source.is_some() || text.ends_with(']')) =>
            {
                line.push_str(if text.ends_with("(inlined)") && !line.ends_with(')') { " (inlined)" } else { "" });
                *known = source.filter(|(file, _)| file != "??");
            }
            _ if !is_ended => return Err(cut(format!("at {}", at()))),
            _ => {
                sketch.skip("that could not be read", at);
                return self.lines.add_odd(number, FORMAT);
            }
        }
        self.lines.add_fitting();
        self.sample_bytes += text.len();
        if self.sample_bytes > MAX_SAMPLE_BYTES {
            return Err(beyond(format!("{} MiB for the text of a sample, at {}", MAX_SAMPLE_BYTES >> 20, at())));
        }
        Ok(())
    }
}

pub fn read(lines: Lines, sketch: &mut Sketch) -> Result<()> {
    sketch.import.format = FORMAT.to_owned();
    let mut reader = Reader::default();
    lines.each(|line| reader.take(line, sketch))?;
    reader.lines.check(FORMAT)?;
    reader.end(sketch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_are_read_whatever_fields_they_have() {
        let whole = Heading {
            name: "Web Content 2",
            pid: 7,
            tid: 9,
            cpu: Some(3),
            time_ns: Some(12_500_000_000),
            period: Some(250),
            event: "cycles:u",
            rest: "",
        };
        assert_eq!(heading("Web Content 2     7/9 [003] 12.500000:    250 cycles:u: "), Some(whole));
        let timeless = heading("java 41 cpu-clock:").unwrap();
        assert_eq!((timeless.tid, timeless.period, timeless.event), (41, None, "cpu-clock"));
        let flat = heading("     dd 5 1.25:  10 cycles:  ffff81 copy+0x1 ([kernel.kallsyms])").unwrap();
        assert_eq!(place(flat.rest), Some((0xffff81, "copy", Some("[kernel.kallsyms]"))));
        assert_eq!(heading("   401000 Parser::state: (/bin/app)"), None);
    }

    #[test]
    fn brackets_in_symbols_and_paths_stay_where_they_are() {
        assert_eq!(
            place("\t 4a5 run(void (*)(int))+0x1f (/opt/My (old) App/a)"),
            Some((0x4a5, "run(void (*)(int))", Some("/opt/My (old) App/a")))
        );
        assert_eq!(place("\t 10 f(int)"), Some((0x10, "f(int)", None)));
    }
}
