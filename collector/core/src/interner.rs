//! Gives modules, locations, stacks and the sites of waits their ids within one journal segment.
//!
//! A location is an address in a module. A stack is a location inside a parent stack. A site is a stack with what it
//! waits on. Each is written to the journal once, when it first gets its id.

use std::rc::Rc;
use std::sync::Arc;

use fathom_schemas::stored::{self, Code, Frame, Location, Site, Stack};
use fathom_schemas::waits::{Call, Expected};
use fathom_store::journal::Commit;
use fathom_symbols::ModuleAddress;
use rustc_hash::FxHashMap;

use crate::{LocationId, Module, ModuleKey, SiteId, StackId};

/// A module's new locations, whose frames must still be read from its file.
pub struct Unsymbolized {
    pub module: Arc<Module>,
    /// The id and address of each, as the symbolizer takes them.
    pub locations: Vec<(u32, ModuleAddress)>,
}

#[derive(Clone, Copy, Debug)]
pub struct InternedLocation {
    pub id: LocationId,
    /// Whether this is its first use in the segment.
    pub is_new: bool,
}

/// What a thread waits in, and on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WaitCause {
    pub call: Call,
    pub object: Option<Rc<str>>,
    pub address: Option<u64>,
    pub expects: Expected,
}

#[derive(Default)]
pub struct Interner {
    segment: u32,
    module_ids: FxHashMap<ModuleKey, u32>,
    location_ids: FxHashMap<(ModuleKey, ModuleAddress), LocationId>,
    stack_ids: FxHashMap<(Option<StackId>, LocationId), StackId>,
    site_ids: FxHashMap<(StackId, WaitCause), SiteId>,
    /// The samples in each piece of generated code, by its start.
    sample_counts: FxHashMap<(ModuleKey, ModuleAddress), u32>,
    new: NewRows,
    unsymbolized: FxHashMap<ModuleKey, Unsymbolized>,
}

/// The rows for the next commit.
#[derive(Default)]
struct NewRows {
    modules: Vec<stored::Module>,
    locations: Vec<Location>,
    frames: Vec<Frame>,
    stacks: Vec<Stack>,
    sites: Vec<Site>,
    code: Vec<Code>,
}

impl Interner {
    /// The number of the journal segment that the ids are of.
    pub fn segment(&self) -> u32 {
        self.segment
    }

    /// Forgets every id.
    pub fn begin_segment(&mut self) {
        *self = Interner { segment: self.segment + 1, ..Interner::default() };
    }

    fn module(&mut self, module: &Module) -> u32 {
        let id = self.module_ids.len() as u32;
        *self.module_ids.entry(module.key).or_insert_with(|| {
            self.new.modules.push(stored::Module { id, ..module.row.clone() });
            id
        })
    }

    /// A location whose frames the symbolizer will read from the module's file.
    pub fn location(&mut self, module: &Arc<Module>, address: ModuleAddress) -> LocationId {
        let location = self.location_without_frames(module, address);
        if location.is_new {
            let empty = || Unsymbolized { module: module.clone(), locations: Vec::new() };
            self.unsymbolized.entry(module.key).or_insert_with(empty).locations.push((location.id.0, address));
        }
        location.id
    }

    /// If the location is new, the caller must give it its frames with `set_frames`.
    pub fn location_without_frames(&mut self, module: &Module, address: ModuleAddress) -> InternedLocation {
        if let Some(&id) = self.location_ids.get(&(module.key, address)) {
            return InternedLocation { id, is_new: false };
        }
        let id = LocationId(self.location_ids.len() as u32);
        let module_id = self.module(module);
        self.location_ids.insert((module.key, address), id);
        self.new.locations.push(Location { id: id.0, module: module_id, address: address.0 });
        InternedLocation { id, is_new: true }
    }

    /// `frames` are innermost first: all but the last are inlined.
    pub fn set_frames(&mut self, id: LocationId, frames: Vec<Frame>) {
        let count = frames.len() as u32;
        for (depth, frame) in (0..).zip(frames) {
            self.new.frames.push(Frame { location: id.0, depth, inlined: depth + 1 < count, ..frame });
        }
    }

    /// Counts a sample in the generated code at `start`, and returns how many it has had in this segment.
    pub(crate) fn count_sample(&mut self, module: &Module, start: ModuleAddress) -> u32 {
        let count = self.sample_counts.entry((module.key, start)).or_default();
        *count = count.saturating_add(1);
        *count
    }

    /// Stores generated machine code, so that its assembly can be shown.
    pub(crate) fn store_code(&mut self, module: &Module, address: ModuleAddress, bytes: Vec<u8>) {
        let module = self.module(module);
        if !bytes.is_empty() {
            self.new.code.push(Code { module, address: address.0, bytes, ..Code::default() });
        }
    }

    /// The stack that is `parent` with one more frame inside.
    pub fn stack(&mut self, parent: Option<StackId>, location: LocationId) -> StackId {
        let id = StackId(self.stack_ids.len() as u32);
        *self.stack_ids.entry((parent, location)).or_insert_with(|| {
            self.new.stacks.push(Stack { id: id.0, parent: parent.map(|parent| parent.0), location: location.0 });
            id
        })
    }

    pub fn site(&mut self, stack: StackId, cause: WaitCause) -> SiteId {
        let id = SiteId(self.site_ids.len() as u32);
        *self.site_ids.entry((stack, cause)).or_insert_with_key(|(_, cause)| {
            self.new.sites.push(Site {
                id: id.0,
                stack: stack.0,
                call: cause.call.name().to_owned(),
                object: cause.object.as_deref().map(str::to_owned),
                address: cause.address,
                expects: (cause.expects != Expected::Unknown).then(|| cause.expects.name().to_owned()),
            });
            id
        })
    }

    pub fn has_new_module(&self) -> bool {
        !self.new.modules.is_empty()
    }

    /// The memory that the segment's ids hold, counted in stacks. A location also has names and an unwind rule.
    pub fn size(&self) -> usize {
        self.stack_ids.len() + 4 * self.site_ids.len() + 8 * self.location_ids.len() + 1024 * self.module_ids.len()
    }

    /// Moves the rows that are new since the last call into `commit`.
    pub fn drain_into(&mut self, commit: &mut Commit) -> Vec<Unsymbolized> {
        let new = std::mem::take(&mut self.new);
        commit.modules = new.modules;
        commit.locations = new.locations;
        commit.stacks = new.stacks;
        commit.sites = new.sites;
        commit.frames = new.frames;
        commit.generated = new.code;
        self.unsymbolized.drain().map(|(_, locations)| locations).collect()
    }
}
