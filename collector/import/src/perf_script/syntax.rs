//! Parses the single lines of `perf script` text. Which fields they have depends on `perf script -F`.

use fathom_core::{Pid, Task, Tid};

/// The line that begins a sample: `COMM [PID/]TID [[CPU]] [TIME:] [PERIOD] [EVENT:] [FRAME]`.
#[derive(Debug, PartialEq)]
pub struct SampleHeader<'a> {
    /// The thread's name, which may have spaces and colons.
    pub comm: &'a str,
    pub task: Task,
    pub cpu: Option<u32>,
    pub time_ns: Option<i64>,
    pub period: Option<i64>,
    /// Empty if it was not printed.
    pub event: &'a str,
    /// The only frame of a sample that has no call chain.
    pub rest: &'a str,
}

impl SampleHeader<'_> {
    pub fn parse(line: &str) -> Option<SampleHeader<'_>> {
        if line.starts_with(['\t', '#']) {
            return None;
        }
        // The first word that ends with a colon is the time or the event, unless it is a part of the thread's name.
        let ends_word = |&colon: &usize| line[colon + 1..].chars().next().is_none_or(char::is_whitespace);
        let colons = line.match_indices(':').map(|(colon, _)| colon).filter(ends_word);
        colons.take(3).find_map(|colon| parse_around_colon(&line[..colon], &line[colon + 1..]))
    }
}

/// Parses a header that is split at a colon. The last word of `before` is the time or the event.
fn parse_around_colon<'a>(before: &'a str, after: &'a str) -> Option<SampleHeader<'a>> {
    let (mut before, word) = split_last_word(before);
    let mut rest = after;
    let time_ns = parse_time(word);
    let period;
    let event;
    if time_ns.is_some() {
        period = take_leading_period(&mut rest);
        event = take_leading_event(&mut rest).unwrap_or_default();
    } else {
        period = take_trailing_period(&mut before);
        event = word;
    }
    let cpu = take_trailing_cpu(&mut before);
    let (comm, ids) = split_last_word(before);
    let task = parse_task(ids)?;
    let comm = comm.trim();
    if comm.is_empty() {
        return None;
    }
    Some(SampleHeader { comm, task, cpu, time_ns, period, event, rest: rest.trim() })
}

/// Takes a number off the start as the period, if the event or nothing follows it. Otherwise it is a frame's address.
fn take_leading_period(text: &mut &str) -> Option<i64> {
    let (word, rest) = split_first_word(text);
    let period = word.parse().ok()?;
    let (next_word, _) = split_first_word(rest);
    if !next_word.ends_with(':') && !rest.trim().is_empty() {
        return None;
    }
    *text = rest;
    Some(period)
}

fn take_leading_event<'a>(text: &mut &'a str) -> Option<&'a str> {
    let (word, rest) = split_first_word(text);
    if !word.ends_with(':') && !word.starts_with("PERF_RECORD_") {
        return None;
    }
    *text = rest;
    Some(word.trim_end_matches(':'))
}

/// Takes a number off the end as the period, if it follows the ids or the CPU. Otherwise it is the thread's id.
fn take_trailing_period(text: &mut &str) -> Option<i64> {
    let (rest, word) = split_last_word(text);
    let (_, previous_word) = split_last_word(rest);
    if parse_task(previous_word).is_none() && !previous_word.ends_with(']') {
        return None;
    }
    let period = word.parse().ok()?;
    *text = rest;
    Some(period)
}

/// Takes `[CPU]` off the end. perf prints -1 for an unknown CPU.
fn take_trailing_cpu(text: &mut &str) -> Option<u32> {
    let (rest, word) = split_last_word(text);
    let cpu: i32 = word.strip_prefix('[')?.strip_suffix(']')?.parse().ok()?;
    *text = rest;
    Some(cpu.max(0) as u32)
}

/// `PID/TID`, or one number for both. perf prints them signed.
fn parse_task(word: &str) -> Option<Task> {
    let (pid, tid) = word.split_once('/').unwrap_or((word, word));
    Some(Task { pid: Pid(pid.parse::<i32>().ok()? as u32), tid: Tid(tid.parse::<i32>().ok()? as u32) })
}

/// Seconds with a fraction, as nanoseconds.
fn parse_time(word: &str) -> Option<i64> {
    let (seconds, fraction) = word.split_once('.')?;
    if !(1..=9).contains(&fraction.len()) {
        return None;
    }
    let seconds_ns = i64::from(seconds.parse::<u32>().ok()?) * 1_000_000_000;
    let fraction_ns = i64::from(fraction.parse::<u32>().ok()?) * 10i64.pow(9 - fraction.len() as u32);
    Some(seconds_ns + fraction_ns)
}

/// A frame of a call chain: `ADDRESS SYMBOL[+OFFSET] [(MODULE)]`.
#[derive(Debug, Default, PartialEq)]
pub struct FrameLine<'a> {
    pub address: u64,
    pub symbol: &'a str,
    /// A path, or the word `inlined`.
    pub module: Option<&'a str>,
}

impl FrameLine<'_> {
    pub fn parse(line: &str) -> Option<FrameLine<'_>> {
        let (address, rest) = split_first_word(line);
        let address = u64::from_str_radix(address, 16).ok()?;
        let (mut symbol, module) = split_module(rest.trim());
        if let Some((name, offset)) = symbol.rsplit_once("+0x")
            && offset.chars().all(|c| c.is_ascii_hexdigit())
        {
            symbol = name;
        }
        Some(FrameLine { address, symbol, module })
    }
}

/// Splits `SYMBOL (MODULE)`. Both the symbol and the path may have parentheses, so one that opens an absolute path is
/// preferred.
fn split_module(text: &str) -> (&str, Option<&str>) {
    let Some(unclosed) = text.strip_suffix(')') else { return (text, None) };
    if let Some(space) = unclosed.find(" (/").or(unclosed.rfind(" (")) {
        return (unclosed[..space].trim_end(), Some(&unclosed[space + 2..]));
    }
    match unclosed.strip_prefix('(') {
        Some(module) => ("", Some(module)),
        None => (text, None),
    }
}

/// The `FILE:LINE` that `-F +srcline` prints below a frame.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

impl SourceLine {
    pub fn parse(text: &str) -> Option<SourceLine> {
        let (file, line) = text.trim().trim_end_matches(" (inlined)").rsplit_once(':')?;
        Some(SourceLine { line: line.parse().ok()?, file: file.to_owned() })
    }
}

pub fn split_first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once([' ', '\t']).unwrap_or((text, ""))
}

fn split_last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.rsplit_once([' ', '\t']).unwrap_or(("", text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_read_whatever_fields_they_have() {
        let whole = SampleHeader {
            comm: "Web Content 2",
            task: Task { pid: Pid(7), tid: Tid(9) },
            cpu: Some(3),
            time_ns: Some(12_500_000_000),
            period: Some(250),
            event: "cycles:u",
            rest: "",
        };
        assert_eq!(SampleHeader::parse("Web Content 2     7/9 [003] 12.500000:    250 cycles:u: "), Some(whole));

        let timeless = SampleHeader::parse("java 41 cpu-clock:").unwrap();
        assert_eq!((timeless.task.tid, timeless.period, timeless.event), (Tid(41), None, "cpu-clock"));

        let flat = SampleHeader::parse("     dd 5 1.25:  10 cycles:  ffff81 copy+0x1 ([kernel.kallsyms])").unwrap();
        let frame = FrameLine { address: 0xffff81, symbol: "copy", module: Some("[kernel.kallsyms]") };
        assert_eq!(FrameLine::parse(flat.rest), Some(frame));

        assert_eq!(SampleHeader::parse("   401000 Parser::state: (/bin/app)"), None);
    }

    #[test]
    fn parentheses_in_symbols_and_paths_stay_where_they_are() {
        assert_eq!(
            FrameLine::parse("\t 4a5 run(void (*)(int))+0x1f (/opt/My (old) App/a)"),
            Some(FrameLine { address: 0x4a5, symbol: "run(void (*)(int))", module: Some("/opt/My (old) App/a") })
        );
        assert_eq!(FrameLine::parse("\t 10 f(int)"), Some(FrameLine { address: 0x10, symbol: "f(int)", module: None }));
    }
}
