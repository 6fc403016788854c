//! Gives a stack to the calls that came without one.
//!
//! A *site* is a set of calls that probably come from the same code. Its last sample stands for its next calls. The calls
//! of a site that has had none wait for one, and in the end take its *rough* stack, if it has that.

use fathom_agent_trace::io::{Call, FileId, IoCall};
use fathom_core::{ResolvedStack, RunNs, StackId, Tid};
use rustc_hash::FxHashMap;

/// All stacks are forgotten when there are this many.
const MAX_STACKS: usize = 400_000;
/// How long the stack of one new site stands for the thread's next new sites.
const NEARBY_NS: i64 = 50_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Caller {
    Stack {
        id: StackId,
        state: u8,
    },
    /// The site has had no stack yet.
    Site(u32),
}

impl From<ResolvedStack> for Caller {
    fn from(stack: ResolvedStack) -> Caller {
        Caller::Stack { id: stack.id, state: stack.state as u8 }
    }
}

#[derive(Default)]
pub struct SiteStacks {
    by_site: FxHashMap<u32, Caller>,
    by_site_and_file: FxHashMap<(u32, FileId), Caller>,
    rough: FxHashMap<u32, Caller>,
    newest_sites: FxHashMap<(Tid, Call), (Caller, RunNs)>,
}

impl SiteStacks {
    /// The caller of a call, which may have come with its own stack.
    pub fn caller_of(&mut self, call: &IoCall, stack: Option<ResolvedStack>) -> Caller {
        let Some(caller) = stack.map(Caller::from) else { return self.last(call.site, call.file) };
        if call.is_sample || !self.by_site.contains_key(&call.site) {
            self.make_room();
            self.by_site.insert(call.site, caller);
            self.by_site_and_file.insert((call.site, call.file), caller);
        }
        caller
    }

    pub fn last(&self, site: u32, file: FileId) -> Caller {
        let last = self.by_site_and_file.get(&(site, file)).or_else(|| self.by_site.get(&site));
        last.copied().unwrap_or(Caller::Site(site))
    }

    pub fn rough(&self, site: u32) -> Option<Caller> {
        self.rough.get(&site).copied()
    }

    pub fn set_rough(&mut self, site: u32, stack: Caller) {
        self.make_room();
        self.rough.insert(site, stack);
    }

    /// Where new sites come faster than the agent may take stacks, as in a deep recursion, those that it has taken are
    /// a sample of them. This makes the last such stack the rough one of a new site. Call it before `caller_of`.
    pub fn sample_new_sites(&mut self, call: &IoCall, tid: Tid, time: RunNs, stack: Option<ResolvedStack>) {
        if self.by_site.contains_key(&call.site) {
            return;
        }
        if let Some(stack) = stack {
            self.newest_sites.insert((tid, call.call), (stack.into(), time));
        } else if let Some(&(newest, taken)) = self.newest_sites.get(&(tid, call.call))
            && time - taken <= NEARBY_NS
        {
            self.set_rough(call.site, newest);
        }
    }

    fn make_room(&mut self) {
        if self.by_site_and_file.len() + self.rough.len() >= MAX_STACKS {
            *self = SiteStacks::default();
        }
    }
}
