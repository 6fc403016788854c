//! Makes a run of another tool's profile. The format is found from the content.
//!
//! Each format's parser fills a [`Sketch`]. The run is made out of sight, and appears whole or not at all.

mod amounts;
mod chrome_trace;
mod cpuprofile;
mod firefox;
mod folded;
mod foreign;
#[cfg(test)]
mod format_tests;
mod input;
mod json;
mod limits;
mod perf_data;
mod perf_script;
mod pprof;
#[cfg(test)]
mod properties;
mod sketch;
mod speedscope;
mod v8;

use std::fs::File;
use std::io::{Read, Seek};

use fathom_schemas::daemon::DebugSearch;
use fathom_store::{Results, Run, bundle};

use crate::binary::Stamp;
use crate::{Error, Result, symbols};
use input::Input;
use sketch::Sketch;

const FORMATS: &str = "Fathom imports perf.data, `perf script` text, folded stacks, pprof, speedscope, .cpuprofile, Chrome traces, Firefox Profiler and its own bundles";

pub struct Request<'a> {
    /// What messages call the file.
    pub title: &'a str,
    pub name: Option<String>,
    /// A bundle gains only the labels.
    pub provenance: fathom_schemas::history::Provenance,
    pub debug_files: DebugSearch,
}

fn bad(cause: impl Into<String>) -> Error {
    Error::refused(cause, "Write it again with the tool that made it")
}

fn cut(place: impl std::fmt::Display) -> Error {
    Error::refused(format!("it is cut short {place}"), "Copy it again, once the tool that writes it has ended")
}

fn beyond(limit: impl std::fmt::Display) -> Error {
    Error::refused(format!("it is beyond the limit of {limit}"), "Import a part of it, or record less")
}

fn read_profile(mut input: Input, sketch: &mut Sketch) -> Result<()> {
    foreign::check_bytes(input.head())?;
    if pprof::is_it(input.head()) {
        return pprof::read(&input.whole()?, sketch);
    }
    input = input.decoded()?;
    let head = String::from_utf8_lossy(input.head()).into_owned();
    foreign::check_text(&head)?;
    if json::is_it(&head) {
        json::read(&input.whole()?, sketch)
    } else if perf_script::is_it(&head) {
        perf_script::read(input.lines(), sketch)
    } else if folded::is_it(&head, input.is_all_head()) {
        folded::read(input.lines(), sketch)
    } else if head.trim().is_empty() {
        Err(Error::refused("it is empty", "Check that the tool that writes it has ended, and has recorded something"))
    } else {
        let start: String = head.trim_start().chars().take(24).collect();
        Err(Error::refused(format!("its first bytes, {start:?}, are of no known format"), FORMATS))
    }
}

fn make_run(file: File, results: &Results, request: &Request) -> Result<Run> {
    request.name.as_deref().map(Results::check_name).transpose()?;
    let stamp = file.metadata().ok().filter(|found| found.is_file()).map(|found| Stamp::of(&found));
    let mut input = Input::open(file.try_clone().map_err(input::unreadable)?, stamp.map(|stamp| stamp.size))?;
    if input.head().starts_with(bundle::PREFIX.as_bytes()) {
        return bundle::read(input, results, request.name.clone(), &request.provenance.labels)?
            .map_err(|cause| Error::refused(cause, "Export the run again"));
    }
    let draft = results.draft()?;
    let mut sketch = Sketch::new(&draft.run, request, stamp.map_or(0, |stamp| stamp.modified_ns))?;
    match perf_data::mode_of(input.head()) {
        None => read_profile(input, &mut sketch)?,
        Some(perf_data::Mode::Pipe) => perf_data::read_pipe(input, &mut sketch)?,
        Some(perf_data::Mode::File) if input.size().is_some() => perf_data::read_file(file, &mut sketch)?,
        // What describes its records comes after them.
        Some(perf_data::Mode::File) => {
            let mut copy =
                tempfile::tempfile_in(draft.run.path()).map_err(fathom_store::Error::writing(results.path()))?;
            std::io::copy(&mut input.by_ref(), &mut copy).and_then(|_| copy.rewind()).map_err(input::unreadable)?;
            perf_data::read_file(copy, &mut sketch)?;
        }
    }
    sketch.publish()?;
    Ok(results.adopt(draft)?)
}

/// `file` may be a pipe.
pub fn import(file: File, results: &Results, request: &Request) -> Result<Run> {
    let outcome = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(symbols::STACK_BYTES)
            .spawn_scoped(scope, || make_run(file, results, request));
        thread
            .map_err(Error::system("start a thread"))?
            .join()
            .unwrap_or_else(|_| Err(Error::refused("Fathom met a fault of its own", "Please report it, with the file")))
    });
    outcome.map_err(|error| match error {
        Error::Refused { cause, fix } => Error::refused(format!("cannot import {}: {cause}", request.title), fix),
        error => error,
    })
}
