//! Gives modules, locations, stacks and the sites of waits their ids within one journal segment.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use fathom_schemas::stored::{self, Code, Frame, Location, Site, Stack};
use fathom_schemas::waits::Call;
use fathom_store::journal::Commit;
use rustc_hash::FxHashMap;

use super::modules::Module;

/// A module's new locations, as pairs of id and address, for the thread that names them.
pub type Unnamed = (Arc<Module>, Vec<(u32, u64)>);

/// A location of this journal segment or of an earlier one.
#[derive(Clone, Copy, Debug)]
pub struct SegmentLocation {
    pub segment: u32,
    pub id: u32,
}

/// Frames for the locations of earlier segments, by the segment's number.
pub type LateFrames = BTreeMap<u32, Vec<Frame>>;

/// What a thread waits in, and on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cause {
    pub call: Call,
    pub object: Option<Rc<str>>,
    pub address: Option<u64>,
}

#[derive(Default)]
pub struct Interner {
    segment: u32,
    late_frames: LateFrames,
    site_ids: FxHashMap<(u32, Cause), u32>,
    new_sites: Vec<Site>,
    new_frames: Vec<Frame>,
    new_code: Vec<Code>,
    /// The samples in each piece of generated code.
    hits: FxHashMap<(u64, u64), u32>,
    module_ids: FxHashMap<u64, u32>,
    location_ids: FxHashMap<(u64, u64), u32>,
    stack_ids: FxHashMap<(Option<u32>, u32), u32>,
    new_modules: Vec<stored::Module>,
    new_locations: Vec<Location>,
    new_stacks: Vec<Stack>,
    unnamed: FxHashMap<u64, Unnamed>,
}

impl Interner {
    /// The number of the journal segment that the ids are of.
    pub fn segment(&self) -> u32 {
        self.segment
    }

    /// Forgets every id.
    pub fn begin_segment(&mut self) {
        *self = Interner { segment: self.segment + 1, late_frames: self.take_late_frames(), ..Interner::default() };
    }

    fn module(&mut self, module: &Module) -> u32 {
        let id = self.module_ids.len() as u32;
        *self.module_ids.entry(module.key).or_insert_with(|| {
            self.new_modules.push(stored::Module { id, ..module.row.clone() });
            id
        })
    }

    /// A location's id, and whether it is new. Giving a new one its frames is left to the caller.
    pub fn bare_location(&mut self, module: &Module, address: u64) -> (u32, bool) {
        if let Some(&id) = self.location_ids.get(&(module.key, address)) {
            return (id, false);
        }
        let (id, module_id) = (self.location_ids.len() as u32, self.module(module));
        self.location_ids.insert((module.key, address), id);
        self.new_locations.push(Location { id, module: module_id, address });
        (id, true)
    }

    /// `frames` are innermost first.
    pub fn describe(&mut self, id: u32, frames: Vec<Frame>) {
        self.describe_in_segment(SegmentLocation { segment: self.segment, id }, frames);
    }

    /// The same for a location whose name comes long after its first sample.
    pub fn describe_in_segment(&mut self, location: SegmentLocation, frames: Vec<Frame>) {
        let rows = match location.segment == self.segment {
            true => &mut self.new_frames,
            false => self.late_frames.entry(location.segment).or_default(),
        };
        let count = frames.len() as u32;
        for (depth, frame) in (0..).zip(frames) {
            rows.push(Frame { location: location.id, depth, inlined: depth + 1 < count, ..frame });
        }
    }

    pub fn take_late_frames(&mut self) -> LateFrames {
        std::mem::take(&mut self.late_frames)
    }

    /// A location that another thread names, from its module's file.
    pub fn location(&mut self, module: &Arc<Module>, address: u64) -> u32 {
        let (id, is_new) = self.bare_location(module, address);
        if is_new {
            self.unnamed.entry(module.key).or_insert_with(|| (module.clone(), Vec::new())).1.push((id, address));
        }
        id
    }

    /// Counts a sample in the generated code at `start`, and returns how many it has had.
    pub fn count_hit(&mut self, module: &Module, start: u64) -> u32 {
        *self.hits.entry((module.key, start)).and_modify(|hits| *hits = hits.saturating_add(1)).or_insert(1)
    }

    pub fn keep_code(&mut self, module: &Module, address: u64, bytes: Vec<u8>) {
        let module = self.module(module);
        self.new_code.extend((!bytes.is_empty()).then_some(Code { module, address, bytes, flags: None }));
    }

    /// The stack that is `parent` with one more frame inside.
    pub fn stack(&mut self, parent: Option<u32>, location: u32) -> u32 {
        let id = self.stack_ids.len() as u32;
        *self.stack_ids.entry((parent, location)).or_insert_with(|| {
            self.new_stacks.push(Stack { id, parent, location });
            id
        })
    }

    pub fn site(&mut self, stack: u32, cause: Cause) -> u32 {
        let id = self.site_ids.len() as u32;
        *self.site_ids.entry((stack, cause)).or_insert_with_key(|(_, Cause { call, object, address })| {
            let (call, object) = (call.name().to_owned(), object.as_deref().map(str::to_owned));
            self.new_sites.push(Site { id, stack, call, object, address: *address });
            id
        })
    }

    pub fn has_new_module(&self) -> bool {
        !self.new_modules.is_empty()
    }

    /// A measure of the memory held. A location also has names and an unwind rule, so it counts for more.
    pub fn load(&self) -> usize {
        self.stack_ids.len() + 4 * self.site_ids.len() + 8 * self.location_ids.len() + 1024 * self.module_ids.len()
    }

    /// Moves the rows that are new since the last call into `commit`.
    pub fn drain_into(&mut self, commit: &mut Commit) -> Vec<Unnamed> {
        commit.modules = std::mem::take(&mut self.new_modules);
        commit.locations = std::mem::take(&mut self.new_locations);
        commit.stacks = std::mem::take(&mut self.new_stacks);
        commit.sites = std::mem::take(&mut self.new_sites);
        commit.frames = std::mem::take(&mut self.new_frames);
        commit.generated = std::mem::take(&mut self.new_code);
        self.unnamed.drain().map(|(_, unnamed)| unnamed).collect()
    }
}
