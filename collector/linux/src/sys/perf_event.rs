//! The descriptor of one perf event.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use fathom_core::Tid;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::check;

/// The tasks that an event monitors.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    CallingThread,
    Thread(Tid),
    Cgroup(BorrowedFd<'a>),
    Everyone,
}

#[derive(Debug)]
pub struct PerfEvent(File);

impl PerfEvent {
    /// Opens an event. With no `cpu` it follows its thread everywhere. With a `leader` it joins that one's group.
    pub fn open(
        mut attributes: perf_event_attr,
        scope: Scope,
        cpu: Option<u32>,
        leader: Option<&PerfEvent>,
    ) -> io::Result<PerfEvent> {
        let cpu = cpu.map_or(-1, |cpu| cpu as i32);
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        attributes.size = size_of::<perf_event_attr>() as u32;
        let (pid, flag) = match scope {
            Scope::CallingThread => (0, 0),
            Scope::Thread(tid) => (tid.0 as i32, 0),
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

    /// Pauses or resumes its ring. While that is paused, the kernel drops records before it has copied anything.
    pub fn set_output_paused(&self, is_paused: bool) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the request takes a number.
        check(unsafe { ioctls::PAUSE_OUTPUT(self.0.as_raw_fd(), is_paused.into()) }).map(drop)
    }

    /// Makes a tracepoint's event record only where the expression holds.
    pub fn set_filter(&self, expression: &str) -> io::Result<()> {
        let expression = CString::new(expression)?;
        // SAFETY: the descriptor is a perf event, and the call only reads the C string.
        check(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), expression.as_ptr().cast_mut()) }).map(drop)
    }

    /// Sends its records to the ring buffer of `owner`.
    pub fn redirect_output_to(&self, owner: &PerfEvent) -> io::Result<()> {
        // SAFETY: both descriptors are open perf events.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    /// Its count, inherited copies included, in its `read_format`. Empty if it cannot be read.
    pub fn read_words(&self) -> Vec<u64> {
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

/// Sets which event it is. The bindings keep two of those fields in unions.
pub fn set_config(attributes: &mut perf_event_attr, kind: u32, [config, config1, config2]: [u64; 3]) {
    attributes.type_ = kind;
    attributes.config = config;
    attributes.__bindgen_anon_3.config1 = config1;
    attributes.__bindgen_anon_4.config2 = config2;
}

/// Sets the sampling period, with a watermark that is never reached. The rings are read on a timer, so the target is
/// spared the interrupts that would wake a reader.
pub fn set_period_without_wakeups(attributes: &mut perf_event_attr, period: u64) {
    attributes.__bindgen_anon_1.sample_period = period;
    attributes.__bindgen_anon_2.wakeup_watermark = u32::MAX;
    attributes.set_watermark(1);
}
