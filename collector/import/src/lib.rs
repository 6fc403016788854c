//! Makes a run of another tool's profile. The format is detected from the content.
//!
//! Each format's reader fills a `ProfileBuilder`. The run is made in a hidden folder, its draft, and appears whole or
//! not at all.
//!
//! Start at `import`, below, and then read `builder`. The readers are `perf_data`, `perf_script`, `folded`, `pprof` and
//! `json`, of which `folded` is the simplest.

#![forbid(unsafe_code)]

mod builder;
mod error;
mod folded;
mod input;
mod json;
mod limits;
mod lines;
mod perf_data;
mod perf_events;
mod perf_script;
mod pprof;
#[cfg(test)]
mod tests;
mod units;
mod unsupported;

use std::fs::File;
use std::io::{self, Seek};

use fathom_core::{Error, Result};
use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::history::Provenance;
use fathom_store::{Results, Run, bundle, stream};
use fathom_symbols::{SYMBOLIZER_STACK_BYTES, Stamp};

use builder::ProfileBuilder;
use error::{unknown_format, unreadable};
use input::Input;

pub struct Request<'a> {
    /// What messages call the file.
    pub title: &'a str,
    /// The run's name.
    pub name: Option<String>,
    /// What is stored about the run's origin. A bundle, which is a run that Fathom has exported, gains only the labels.
    pub provenance: Provenance,
    pub debug_files: DebugSearch,
}

/// Adds a run to `results`. `file` may be a pipe.
pub fn import(file: File, results: &Results, request: &Request) -> Result<Run> {
    // The thread has the stack that the symbolizer needs, and turns a parser's panic into an error.
    let outcome = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(SYMBOLIZER_STACK_BYTES)
            .spawn_scoped(scope, || make_run(file, results, request))
            .map_err(Error::system("start a thread"))?;
        match thread.join() {
            Ok(outcome) => outcome,
            Err(_panic) => Err(Error::refused("Fathom met a fault of its own", "Please report it, with the file")),
        }
    });
    outcome.map_err(|error| match error {
        Error::Refused { cause, fix } => Error::refused(format!("cannot import {}: {cause}", request.title), fix),
        error => error,
    })
}

fn make_run(file: File, results: &Results, request: &Request) -> Result<Run> {
    if let Some(name) = &request.name {
        Results::check_name(name)?;
    }
    // A pipe has no size or time of modification.
    let stamp = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| Stamp::of(&metadata));
    let mut input = Input::open(file.try_clone().map_err(unreadable)?, stamp.map(|stamp| stamp.size))?;
    if input.head().starts_with(bundle::PREFIX.as_bytes()) {
        let run = bundle::read(input, results, request.name.clone(), &request.provenance.labels)?;
        return run.map_err(|cause| Error::refused(cause, "Export the run again"));
    }

    if input.head().starts_with(stream::file::MAGIC) {
        return read_recording(input, results, request);
    }

    let draft = results.draft()?;
    let written_unix_ns = stamp.map_or(0, |stamp| stamp.modified_ns);
    let mut builder = ProfileBuilder::new(&draft.run, request, written_unix_ns)?;
    match perf_data::detect(input.head()) {
        Some(perf_data::Mode::Pipe) => perf_data::read_pipe(input, &mut builder)?,
        Some(perf_data::Mode::File) if input.size().is_some() => perf_data::read_file(file, &mut builder)?,
        // The sections that describe the records come after them, so a pipe or a gzip stream needs a seekable copy.
        Some(perf_data::Mode::File) => {
            let mut copy =
                tempfile::tempfile_in(draft.run.path()).map_err(fathom_store::Error::writing(results.path()))?;
            io::copy(&mut input, &mut copy).map_err(unreadable)?;
            copy.rewind().map_err(unreadable)?;
            perf_data::read_file(copy, &mut builder)?;
        }
        None => read_other_format(input, &mut builder)?,
    }
    builder.publish()?;
    Ok(results.adopt(draft)?)
}

/// Reads the file of `fathom-record`.
fn read_recording(input: Input, results: &Results, request: &Request) -> Result<Run> {
    let run = match stream::file::read(input, results, request.name.clone(), &request.provenance.labels) {
        Err(fathom_store::Error::BadStream(cause)) => {
            return Err(Error::refused(cause, "Copy the file again, or record again"));
        }
        run => run?,
    };
    if let Err(error) = fathom_finalize::complete_arrival(&run, &request.debug_files) {
        let _ = run.remove();
        return Err(error);
    }
    Ok(run)
}

/// Reads the formats that have no magic number, and are told apart by how they look.
fn read_other_format(input: Input, builder: &mut ProfileBuilder) -> Result<()> {
    unsupported::check_binary(input.head())?;
    if pprof::detect(input.head()) {
        return pprof::read(&input.read_all()?, builder);
    }
    let input = input.into_utf8()?;
    let head = String::from_utf8_lossy(input.head()).into_owned();
    unsupported::check_text(&head)?;
    if json::detect(&head) {
        json::read(&input.read_all()?, builder)
    } else if perf_script::detect(&head) {
        perf_script::read(input, builder)
    } else if folded::detect(&head, input.fits_in_head()) {
        folded::read(input, builder)
    } else if head.trim().is_empty() {
        Err(Error::refused("it is empty", "Check that the tool that writes it has ended, and has recorded something"))
    } else {
        let start: String = head.trim_start().chars().take(24).collect();
        Err(unknown_format(format!("its first bytes, {start:?}, are of no known format")))
    }
}
