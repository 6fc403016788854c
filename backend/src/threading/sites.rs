//! The kind, object and function of each place where threads waited, and the activity of each sampled stack.

use std::ops::Range;

use fathom_schemas::stored::{Code, Site};
use fathom_schemas::waits::{Call, GIL, SyncObject, WaitKind};
use rustc_hash::FxHashMap;

use super::names::{Activity, Meaning, RuntimeWait, activity_of, kind_of};
use super::spin_loops;
use crate::profile::Profile;

/// No threading library has more frames than this above its system call.
const MAX_LIBRARY_FRAMES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub stack: u32,
    pub is_unseen: bool,
    pub kind: WaitKind,
    pub runtime_wait: Option<RuntimeWait>,
    /// An index into the run's objects.
    pub object: u32,
    /// The row of the frames table, and the function, of the code that asked to wait.
    pub caller: (usize, u32),
}

pub struct Reader<'a> {
    profile: &'a Profile,
    /// By function.
    meanings: Vec<Meaning>,
    /// By a module's name.
    spin_loops: FxHashMap<&'a str, Vec<Range<u64>>>,
}

impl<'a> Reader<'a> {
    pub fn new(profile: &'a Profile, code: &[Code]) -> Reader<'a> {
        let mut spin_loops = FxHashMap::<_, Vec<_>>::default();
        for (function, module) in
            code.iter().filter_map(|code| Some((code, profile.code.modules.get(code.module as usize)?)))
        {
            spin_loops.entry(&*module.name).or_default().extend(spin_loops::find(function.address, &function.bytes));
        }
        Reader {
            profile,
            meanings: profile.functions.all.iter().map(|found| Meaning::of(&found.label)).collect(),
            spin_loops,
        }
    }

    /// Each frame's row and function, innermost first.
    pub fn all_frames(&self, stack: u32) -> impl Iterator<Item = (usize, u32)> + Clone {
        let Profile { code, functions, .. } = self.profile;
        let path = std::iter::successors(Some(stack), |&stack| code.stacks[stack as usize].parent);
        let locations = path.map(|stack| code.stacks[stack as usize].location);
        locations.flat_map(|at| functions.frame_rows(at).zip(functions.at(at).iter().copied()))
    }

    fn frames(&self, stack: u32) -> impl Iterator<Item = (usize, u32)> + Clone {
        self.all_frames(stack).take(MAX_LIBRARY_FRAMES)
    }

    pub fn meaning(&self, function: u32) -> Meaning {
        self.meanings[function as usize]
    }

    fn meanings(&self, stack: u32) -> impl Iterator<Item = Meaning> + Clone {
        self.frames(stack).map(|(_, function)| self.meanings[function as usize])
    }

    /// The innermost frame outside the libraries, or else the innermost.
    pub fn caller(&self, stack: u32) -> (usize, u32) {
        let own = self.frames(stack).find(|(_, function)| !self.meanings[*function as usize].is_library);
        own.or_else(|| self.frames(stack).next()).unwrap_or_default()
    }

    pub fn activity(&self, stack: u32) -> Activity {
        let code = &self.profile.code;
        let location = &code.locations[code.stacks[stack as usize].location as usize];
        let loops = self.spin_loops.get(&*code.modules[location.module as usize].name);
        let by_names = activity_of(self.meanings(stack));
        match loops.is_some_and(|loops| loops.iter().any(|found| found.contains(&location.address))) {
            true => by_names.max(Activity::LockSpin),
            false => by_names,
        }
    }

    /// A place for each site, and the distinct objects that they refer to.
    pub fn places(&self) -> (Vec<Place>, Vec<SyncObject>) {
        let (mut objects, mut ids) = (Vec::new(), FxHashMap::default());
        let place = |site: &Site| {
            let call = site.call.parse().unwrap_or_default();
            let is_blocked = call != Call::Preempted;
            let runtime_wait = self.meanings(site.stack).find_map(|frame| frame.runtime_wait).filter(|_| is_blocked);
            let (is_monitor, caller) = (runtime_wait == Some(RuntimeWait::Monitor), self.caller(site.stack));
            let kind = match is_monitor || site.object.as_deref() == Some(GIL) {
                true => WaitKind::Mutex,
                false => kind_of(call, self.meanings(site.stack)),
            };
            // glibc's condition has two futexes side by side, which take turns.
            let address = site.address.map(|address| if kind == WaitKind::Condvar { address & !7 } else { address });
            let name = match runtime_wait {
                Some(RuntimeWait::Monitor) => "Java monitors".to_owned(),
                Some(RuntimeWait::NoGoroutine) => "Go's scheduler".to_owned(),
                _ => site.object.clone().or_else(|| Some(format!("{:#x}", address?))).unwrap_or_default(),
            };
            let object = *ids.entry(SyncObject { kind, name }).or_insert_with_key(|object| {
                objects.push(object.clone());
                objects.len() as u32 - 1
            });
            Place { stack: site.stack, is_unseen: call == Call::Unseen, kind, runtime_wait, object, caller }
        };
        (self.profile.code.sites.iter().map(place).collect(), objects)
    }
}
