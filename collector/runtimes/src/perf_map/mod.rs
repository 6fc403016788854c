//! perf's map files: `/tmp/perf-PID.map` has a line of start, size and name for each function. A later line wins.
//!
//! This runtime reads the map of any process that has one. `reader` parses a map and `tmp_folder` finds it.

mod reader;
mod tmp_folder;
mod unmapped;

use fathom_core::generated::NameSource;
use fathom_core::{CodeQuery, Context, MonotonicNs, Pid, Runtime};
use rustc_hash::FxHashMap;

use crate::registration::Registration;
use reader::MapReader;
use tmp_folder::TmpFolder;
use unmapped::{CodeAreas, Unmapped};

pub const RUNTIME: Registration = Registration::new(|_| Box::new(PerfMaps::default()));

/// The least time between two tries to open a map that was not there.
const SEARCH_EVERY_NS: i64 = 100_000_000;
/// Unmapped methods are evicted only from a process with this many, as fewer are not worth reading its mappings.
const MIN_METHODS_TO_EVICT: usize = 1000;

#[derive(Default)]
struct PerfMaps {
    maps: FxHashMap<Pid, ProcessMap>,
    unmapped: FxHashMap<Pid, Unmapped>,
}

impl Runtime for PerfMaps {
    fn refresh_code(&mut self, query: &CodeQuery, context: &mut Context) {
        self.maps.entry(query.task.pid).or_default().refresh(query, context);
    }

    fn forget(&mut self, pid: Pid) {
        self.maps.remove(&pid);
        self.unmapped.remove(&pid);
    }

    fn begin_segment(&mut self, sampled_until: MonotonicNs, context: &mut Context) {
        for pid in context.tasks.known_pids() {
            if let Some(process) = context.tasks.find_process(pid)
                && process.generated.map().methods().len() >= MIN_METHODS_TO_EVICT
                && let Some(areas) = CodeAreas::of(pid)
            {
                let unmapped = self.unmapped.entry(pid).or_default();
                unmapped.evict(&mut process.generated, &areas, sampled_until, context.system.now());
            }
        }
    }
}

/// One process's map, which may not exist yet.
#[derive(Default)]
struct ProcessMap {
    /// None until it is first needed.
    folder: Option<TmpFolder>,
    reader: Option<MapReader>,
    searched: MonotonicNs,
}

impl ProcessMap {
    /// Reads what is new in the map. It opens the map only for code that has no name and no other source of names.
    fn refresh(&mut self, query: &CodeQuery, context: &mut Context) {
        let now = context.system.now();
        let code = &mut context.tasks.process(query.task).generated;
        if code.best_source().is_none() && !code.has_name(query.address) && now - self.searched > SEARCH_EVERY_NS {
            self.searched = now;
            let folder = self.folder.get_or_insert_with(|| TmpFolder::of(query.task.pid, query.sampled));
            self.reader = folder.open_map().map(MapReader::new);
        }
        if let Some(reader) = &mut self.reader {
            code.add_source(NameSource::List);
            code.apply(reader.read_new(now));
        }
    }
}
