//! The text that `perf script` prints: a header line for each sample, and then a line for each frame.

mod locations;
mod syntax;

use fathom_core::{EventId, Result, RunNs, ThreadRowId};
use fathom_schemas::events::COUNT;
use fathom_schemas::text::clip;
use rustc_hash::FxHashMap;

use crate::builder::{ProfileBuilder, Sample};
use crate::error::{over_limit, truncated};
use crate::input::Input;
use crate::limits::check_depth;
use crate::lines::{Line, LineCounts, for_each_line};
use crate::perf_events::{is_cpu_clock, plain_event_name};
use locations::{Locations, PrintedFrame};
use syntax::{FrameLine, SampleHeader, SourceLine};

const FORMAT: &str = "perf script text";
/// A thread's name is clipped to this, which is far more than the 15 bytes that Linux keeps.
const MAX_THREAD_NAME_CHARS: usize = 100;
/// The limit on one sample's text. Its lines are held until its end, as they begin with its innermost frame.
const MAX_SAMPLE_BYTES: usize = 64 << 20;

/// Looks in the first lines for a sample's header, with a frame below it or with a time.
pub fn detect(head: &str) -> bool {
    let mut lines = head.split(['\n', '\r']).filter(|line| !is_blank_or_comment(line)).take(20).peekable();
    while let Some(line) = lines.next() {
        let Some(header) = SampleHeader::parse(line) else { continue };
        let has_frame =
            lines.peek().is_some_and(|next| next.starts_with([' ', '\t']) && FrameLine::parse(next).is_some());
        let may_be_folded = line.contains(';');
        if has_frame || (header.time_ns.is_some() && !may_be_folded) {
            return true;
        }
    }
    false
}

pub fn read(input: Input, builder: &mut ProfileBuilder) -> Result<()> {
    builder.source.format = FORMAT.to_owned();
    let mut reader = Reader {
        builder,
        events: FxHashMap::default(),
        locations: Locations::default(),
        first_time_ns: None,
        sample: None,
        lines: LineCounts::new(FORMAT),
        frames_have_modules: false,
    };
    for_each_line(input, |line| reader.read_line(line))?;
    reader.lines.check_mostly_valid()?;
    reader.end_sample()
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim().is_empty() || line.starts_with('#')
}

struct Reader<'a> {
    builder: &'a mut ProfileBuilder,
    events: FxHashMap<PrintedEvent, EventId>,
    locations: Locations,
    first_time_ns: Option<i64>,
    sample: Option<OpenSample>,
    lines: LineCounts,
    frames_have_modules: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct PrintedEvent {
    name: String,
    /// Without periods, even a clock's samples can only be counted.
    has_period: bool,
}

/// The sample whose lines are being read.
struct OpenSample {
    thread: ThreadRowId,
    event: EventId,
    time: RunNs,
    cpu: u32,
    weight: i64,
    /// The frame in the header, which counts only if no others follow.
    header_frame: Option<PrintedFrame>,
    /// Innermost first.
    frames: Vec<PrintedFrame>,
    text_bytes: usize,
}

impl Reader<'_> {
    fn read_line(&mut self, line: Line) -> Result<()> {
        // perf ends a sample with a blank line, but the next header does so too, and editors add blank lines.
        if is_blank_or_comment(line.text) {
            return Ok(());
        }
        let place = || format!("line {}", line.number);
        if let Some(header) = SampleHeader::parse(line.text) {
            self.lines.add_valid();
            self.end_sample()?;
            if header.event.starts_with("PERF_RECORD_") {
                self.builder.skip("of other kinds than samples", place);
                return Ok(());
            }
            return self.begin_sample(&header);
        }
        if self.continue_sample(&line)? {
            self.lines.add_valid();
            return Ok(());
        }
        if !line.is_terminated {
            return Err(truncated(format!("at {}", place())));
        }
        self.builder.skip("that could not be read", place);
        self.lines.add_invalid(line.number)
    }

    fn begin_sample(&mut self, header: &SampleHeader) -> Result<()> {
        let event = self.event(header)?;
        let thread = self.builder.thread(header.task, header.comm)?;
        // A thread keeps the last name that it had.
        let name = clip(header.comm, MAX_THREAD_NAME_CHARS);
        name.as_ref().clone_into(&mut self.builder.tasks.thread_mut(thread).name);
        self.builder.source.has_times |= header.time_ns.is_some();
        self.builder.source.has_cpus |= header.cpu.is_some();
        let time = match header.time_ns {
            Some(time_ns) => RunNs(time_ns - *self.first_time_ns.get_or_insert(time_ns)),
            None => RunNs::START,
        };
        self.sample = Some(OpenSample {
            thread,
            event,
            time,
            cpu: header.cpu.unwrap_or(0),
            weight: header.period.unwrap_or(1),
            header_frame: FrameLine::parse(header.rest).map(|_| PrintedFrame::new(header.rest)),
            frames: Vec::new(),
            text_bytes: 0,
        });
        Ok(())
    }

    /// Adds the line to the open sample if it is a frame, or the source line of the last one. Returns whether it was.
    fn continue_sample(&mut self, line: &Line) -> Result<bool> {
        let Some(sample) = &mut self.sample else { return Ok(false) };
        if let Some(frame) = FrameLine::parse(line.text) {
            if frame.module.is_none() && self.frames_have_modules && !line.is_terminated {
                return Err(truncated(format!("at line {}", line.number)));
            }
            self.frames_have_modules |= frame.module.is_some();
            sample.frames.push(PrintedFrame::new(line.text));
            check_depth(sample.frames.len())?;
        } else if !sample.add_source_line(line.text) {
            return Ok(false);
        }
        sample.text_bytes += line.text.len();
        if sample.text_bytes > MAX_SAMPLE_BYTES {
            let limit = format!("{} MiB for the text of a sample, at line {}", MAX_SAMPLE_BYTES >> 20, line.number);
            return Err(over_limit(limit));
        }
        Ok(true)
    }

    fn end_sample(&mut self) -> Result<()> {
        let Some(sample) = self.sample.take() else { return Ok(()) };
        let frames = if sample.frames.is_empty() { sample.header_frame.as_slice() } else { &sample.frames };
        let stack = self.locations.stack(frames, self.builder)?;
        let OpenSample { thread, event, time, cpu, weight, .. } = sample;
        self.builder.add_sample(Sample { time, cpu, ..Sample::new(thread, event, stack, weight) })
    }

    fn event(&mut self, header: &SampleHeader) -> Result<EventId> {
        let printed = PrintedEvent { name: header.event.to_owned(), has_period: header.period.is_some() };
        if let Some(&known) = self.events.get(&printed) {
            return Ok(known);
        }
        let event = if printed.has_period && is_cpu_clock(&printed.name) {
            self.builder.events.add_cpu_time()?
        } else {
            // CPU time comes first, and the others keep the file's order.
            let rank = 1 + self.events.len();
            self.builder.events.add(&plain_event_name(&printed.name), COUNT, rank)?
        };
        self.builder.charge_name_memory(printed.name.len())?;
        self.events.insert(printed, event);
        Ok(event)
    }
}

impl OpenSample {
    /// Adds `text` to the last frame if it is what `-F +srcline` prints below one. Returns whether it was.
    fn add_source_line(&mut self, text: &str) -> bool {
        let Some(frame) = self.frames.last_mut() else { return false };
        let source = SourceLine::parse(text);
        // Where perf finds no line, it prints `MODULE[ADDRESS]` or `??:0`.
        let is_source_line = text.starts_with("  ") && (source.is_some() || text.ends_with(']'));
        if !is_source_line || frame.source.is_some() {
            return false;
        }
        // With source lines, perf moves this word from the frame's line to here.
        if text.ends_with("(inlined)") && !frame.text.ends_with(')') {
            frame.text.push_str(" (inlined)");
        }
        frame.source = source.filter(|source| source.file != "??");
        true
    }
}
