//! The descriptor of one perf event.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::check;

/// Whom an event watches.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    Thread(u32),
    Cgroup(BorrowedFd<'a>),
    Everyone,
}

#[derive(Debug)]
pub struct PerfEvent(File);

impl PerfEvent {
    pub fn open(attributes: perf_event_attr, scope: Scope, cpu: u32) -> io::Result<PerfEvent> {
        Self::open_in(attributes, scope, Some(cpu), None)
    }

    /// With no `cpu` it follows its thread everywhere. With a `leader` it joins that one's group.
    pub fn open_in(
        mut attributes: perf_event_attr,
        scope: Scope,
        cpu: Option<u32>,
        leader: Option<&PerfEvent>,
    ) -> io::Result<PerfEvent> {
        let (cpu, leader) = (cpu.map_or(-1, |cpu| cpu as i32), leader.map_or(-1, |leader| leader.0.as_raw_fd()));
        attributes.size = size_of::<perf_event_attr>() as u32;
        let (pid, flag) = match scope {
            Scope::Thread(tid) => (tid as i32, 0),
            Scope::Cgroup(folder) => (folder.as_raw_fd(), abi::PERF_FLAG_PID_CGROUP),
            Scope::Everyone => (-1, 0),
        };
        let flags = (flag | abi::PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: `attributes` is a whole struct that states its own size.
        let fd = check(unsafe { perf_event_open(&mut attributes, pid, cpu, leader, flags) })?;
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok(PerfEvent(unsafe { File::from_raw_fd(fd) }))
    }

    /// The id that this event's samples carry, and those of its inherited copies.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is a perf event, and the call writes one u64.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    pub fn set_enabled(&self, is_enabled: bool) -> io::Result<()> {
        let request = if is_enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is a perf event, and neither request takes a pointer.
        check(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// While its ring is closed, the kernel drops records before it has copied anything.
    pub fn set_ring_closed(&self, is_closed: bool) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the request takes a number.
        check(unsafe { ioctls::PAUSE_OUTPUT(self.0.as_raw_fd(), is_closed.into()) }).map(drop)
    }

    pub fn share_ring_of(&self, owner: &PerfEvent) -> io::Result<()> {
        // SAFETY: both descriptors are open perf events.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    /// Its count, inherited copies included, in its `read_format`. Empty if it cannot be read.
    pub fn words(&self) -> Vec<u64> {
        let mut words = [[0; 8]; 64];
        let length = (&self.0).read(words.as_flattened_mut()).unwrap_or(0);
        words[..length / 8].iter().map(|word| u64::from_ne_bytes(*word)).collect()
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn set_config(attributes: &mut perf_event_attr, kind: u32, [config, first, second]: [u64; 3]) {
    (attributes.type_, attributes.config) = (kind, config);
    (attributes.__bindgen_anon_3.config1, attributes.__bindgen_anon_4.config2) = (first, second);
}

/// Sets the fields that the bindings keep in unions.
pub fn set_period_and_watermark(attributes: &mut perf_event_attr, period: u64, watermark_bytes: u32) {
    attributes.__bindgen_anon_1.sample_period = period;
    attributes.__bindgen_anon_2.wakeup_watermark = watermark_bytes;
    attributes.set_watermark(1);
}
