//! Reads the descriptors of a `poll`, `select` or `epoll_wait`, to say what it expects and, if that is one thing, which.

use fathom_core::{Sample, StackId, Tid, WaitCause};
use fathom_linux::proc;
use fathom_schemas::waits::{Call, Expected};
use rustc_hash::FxHashMap;

use super::budget::LookupBudget;
use super::descriptors::{Description, Descriptors, Role};
use super::sampled_memory::read_words;
use super::system_calls::{PollSet, Watched};

/// A larger set is judged by this many of its descriptors. A server opens its listeners first, so they are among them.
const JUDGED_DESCRIPTORS: usize = 16;
/// The kernel locks an epoll instance while it lists it, so one that may be larger than this is not listed.
const MAX_DESCRIPTORS: usize = 1024;
/// The cache is emptied when it has this many sets.
const MAX_SETS: usize = 10_000;

#[derive(Default)]
pub struct PollSets {
    /// What was last found of each set. It stands in while the budget has no room.
    known: FxHashMap<(Tid, StackId, PollSet), WaitCause>,
    budget: LookupBudget,
}

impl PollSets {
    pub fn cause(&mut self, set: PollSet, sample: &Sample, stack: StackId, descriptors: &mut Descriptors) -> WaitCause {
        let tid = sample.task.tid;
        let mut judge = |watched: Option<Vec<Watched>>| {
            let watched = watched.unwrap_or_default();
            let described = watched.iter().map(|it| (descriptors.describe(tid, it.descriptor), it.is_input));
            cause_of(&Vec::from_iter(described.take(JUDGED_DESCRIPTORS)), watched.len())
        };
        // A client polls one socket after another from the same place, and that is cheap to read each time.
        let in_memory = read_from_memory(set, sample);
        if in_memory.as_ref().is_some_and(|watched| watched.len() == 1) {
            return judge(in_memory);
        }
        // A server's loop keeps its listeners, so it is read only once.
        if let Some(known) = self.known.get(&(tid, stack, set))
            && (matches!(known.expects, Expected::Connection | Expected::Many) || !self.budget.has_room())
        {
            return known.clone();
        }
        let cause = self.budget.spend(|| match set {
            PollSet::Epoll(instance) if has_few_descriptors(tid) => judge(read_epoll(tid, instance)),
            PollSet::Epoll(_) => WaitCause { call: Call::Poll, expects: Expected::Many, ..WaitCause::default() },
            _ => judge(in_memory),
        });
        if self.known.len() >= MAX_SETS {
            self.known.clear();
        }
        self.known.insert((tid, stack, set), cause.clone());
        cause
    }
}

/// `first` are the first descriptors of a set of `count`, each with whether it is watched for input only.
fn cause_of(first: &[(Description, bool)], count: usize) -> WaitCause {
    let has = |role| first.iter().any(|(file, _)| file.role == role);
    let has_expected = |wanted| first.iter().any(|(file, is_input)| file.role.expected(*is_input) == wanted);
    let sockets = Vec::from_iter(first.iter().filter(|(file, _)| file.role.is_socket()));
    // Beside its one socket, a set often has a pipe or an eventfd through which the wait can be called off.
    let only = match (first, &sockets[..]) {
        _ if count > first.len() => None,
        ([only], _) | (_, &[only]) => Some(&only.0).filter(|file| file.role != Role::WakeUp),
        _ => None,
    };
    let expects = if has(Role::Listener) {
        Expected::Connection
    } else if has_expected(Expected::Request) {
        Expected::Request
    // In a larger set an unnamed socket says nothing: event loops wake themselves through a pair of those.
    } else if has(Role::Outgoing) || (count == 1 && has(Role::Unnamed)) {
        Expected::Reply
    } else if sockets.is_empty() && has(Role::WakeUp) {
        Expected::WakeUp
    } else {
        Expected::Unknown
    };
    WaitCause { call: Call::Poll, object: only.map(|file| file.name.clone()), address: None, expects }
}

fn watched(descriptor: u32, events: u32) -> Watched {
    Watched { descriptor, is_input: events & libc::POLLOUT as u32 == 0 }
}

/// The set of a `poll` or `select`. None for an epoll instance, or if it cannot be read.
fn read_from_memory(set: PollSet, sample: &Sample) -> Option<Vec<Watched>> {
    match set {
        PollSet::Array { address, count } => {
            // A `struct pollfd` is one word: the descriptor, which is ignored if negative, and then the events.
            let entries = read_words(sample, address, (count as usize).min(2 * JUDGED_DESCRIPTORS))?;
            let used = entries.into_iter().filter(|&entry| entry as i32 >= 0);
            Some(used.map(|entry| watched(entry as u32, u32::from((entry >> 32) as u16))).collect())
        }
        PollSet::Bits { input, output, count } => {
            let count = (count as usize).min(MAX_DESCRIPTORS);
            let words = count.div_ceil(64);
            let read = |address| if address == 0 { Some(vec![0; words]) } else { read_words(sample, address, words) };
            let (input, output) = (read(input)?, read(output)?);
            let is_set = |bits: &[u64], bit: usize| bits.get(bit / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1);
            let used = (0..count).filter(|&bit| is_set(&input, bit) || is_set(&output, bit));
            Some(used.map(|bit| Watched { descriptor: bit as u32, is_input: !is_set(&output, bit) }).collect())
        }
        PollSet::Epoll(_) => None,
    }
}

/// Whether the thread's table of descriptors is small. One that cannot be read counts as small.
fn has_few_descriptors(tid: Tid) -> bool {
    let status = proc::read(format!("/proc/{tid}/status")).unwrap_or_default();
    let size = status.lines().find_map(|line| line.strip_prefix("FDSize:")?.trim().parse::<usize>().ok());
    size.is_none_or(|size| size <= MAX_DESCRIPTORS)
}

fn read_epoll(tid: Tid, instance: u32) -> Option<Vec<Watched>> {
    Some(parse_epoll(&proc::read(format!("/proc/{tid}/fdinfo/{instance}"))?))
}

/// The descriptors in lines such as `tfd: 5 events: 19 data: 5`, the lowest first.
fn parse_epoll(info: &str) -> Vec<Watched> {
    let parse = |line: &str| {
        let mut words = line.strip_prefix("tfd:")?.split_ascii_whitespace();
        Some(watched(words.next()?.parse().ok()?, u32::from_str_radix(words.nth(1)?, 16).ok()?))
    };
    let mut set = Vec::from_iter(info.lines().filter_map(parse));
    set.sort_by_key(|watched| watched.descriptor);
    set
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoll_instance_lists_its_descriptors() {
        let info = "pos:\t0\ntfd:        9 events:       1c data: 9\ntfd:        4 events: 80000019 data: 4\n";
        let set = [Watched { descriptor: 4, is_input: true }, Watched { descriptor: 9, is_input: false }];
        assert_eq!(parse_epoll(info), set);
    }

    #[test]
    fn a_set_has_an_object_if_it_has_one_descriptor_or_one_socket() {
        use Role::*;
        for (roles, object, expects) in [
            (&[Other][..], Some("Other"), Expected::Unknown),
            (&[WakeUp], None, Expected::WakeUp),
            (&[Unnamed], Some("Unnamed"), Expected::Reply),
            (&[Other, WakeUp], None, Expected::WakeUp),
            (&[Other, WakeUp, Accepted], Some("Accepted"), Expected::Request),
            (&[Unnamed, Unnamed], None, Expected::Unknown),
            (&[Unnamed, Outgoing], None, Expected::Reply),
            (&[Outgoing, Listener], None, Expected::Connection),
        ] {
            let set = roles.iter().map(|&role| (Description { name: format!("{role:?}").into(), role }, true));
            let cause = cause_of(&Vec::from_iter(set), roles.len());
            assert_eq!((cause.object.as_deref(), cause.expects), (object, expects), "{roles:?}");
        }
    }
}
