//! perf's jitdump format: `jit-PID.dump` has a record for each piece of code, with its time, bytes and lines. A runtime
//! maps the file as executable, so that a profiler notices it.

mod parser;

use std::fs::File;
use std::io::Read;

use fathom_core::generated::{NameSource, TimedChange};
use fathom_core::{CodeQuery, Context, MappedFile, MonotonicNs, Pid, Region, Runtime, Task, Tid};
use fathom_linux::mapped_files::{descriptor_links, map_files_link, path_through_root};
use fathom_symbols::open_regular;
use rustc_hash::FxHashMap;

use crate::registration::Registration;
use parser::Parser;

pub const RUNTIME: Registration = Registration::new(|_| Box::new(JitDumps::default()));

/// The most that is read in one go.
const MAX_READ_BYTES: u64 = 256 << 20;

#[derive(Default)]
struct JitDumps {
    dumps: FxHashMap<Pid, Dump>,
}

impl Runtime for JitDumps {
    fn mapped(&mut self, task: Task, region: &Region, _: MonotonicNs, context: &mut Context) {
        if region.module.binary.is_some() || !is_dump(&region.file) || self.dumps.contains_key(&task.pid) {
            return;
        }
        if let Some(dump) = Dump::open(&region.file, task.tid) {
            self.dumps.insert(task.pid, dump);
            context.tasks.process(task).generated.add_source(NameSource::Log);
        }
    }

    fn refresh_code(&mut self, query: &CodeQuery, context: &mut Context) {
        if let Some(dump) = self.dumps.get_mut(&query.task.pid) {
            let changes = dump.read_new();
            context.tasks.process(query.task).generated.schedule(changes, context.system.now());
        }
    }

    fn forget(&mut self, pid: Pid) {
        self.dumps.remove(&pid);
    }
}

fn is_dump(mapping: &MappedFile) -> bool {
    let name = mapping.path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    mapping.is_file() && name.trim_start_matches("memfd:").starts_with("jit-") && name.ends_with(".dump")
}

/// A dump that is read as it grows.
struct Dump {
    file: File,
    /// The start of a record that is still being written.
    unfinished: Vec<u8>,
    parser: Parser,
}

impl Dump {
    fn open(mapping: &MappedFile, tid: Tid) -> Option<Dump> {
        let by_name = [path_through_root(mapping, tid), mapping.path.clone(), map_files_link(mapping, tid)];
        let mut paths = by_name.into_iter().chain(descriptor_links(mapping, tid));
        let (file, _) = paths.find_map(|path| open_regular(&path).ok())?;
        Some(Dump { file, unfinished: Vec::new(), parser: Parser::default() })
    }

    fn read_new(&mut self) -> Vec<TimedChange> {
        if self.parser.is_broken() {
            return Vec::new();
        }
        let _ = self.file.by_ref().take(MAX_READ_BYTES).read_to_end(&mut self.unfinished);
        let mut rest = &self.unfinished[..];
        let changes = self.parser.take_records(&mut rest);
        self.unfinished = rest.to_vec();
        changes
    }
}
