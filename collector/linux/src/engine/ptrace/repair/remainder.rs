//! Works out what is left to do of a system call that has returned a short count. It does no I/O of its own.
//!
//! A count may be short for a reason of the call's own, such as the end of a file. So a call is continued only where,
//! in that case, the continuation returns at once and changes nothing.

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, MSG_WAITFORONE};

use super::Descriptor;
use crate::arch::{Continuation, SecondCall, SystemCall};

/// The most bytes that Linux moves in one call.
const MAX_TRANSFER: u64 = 0x7fff_f000;
/// The most buffers, or messages, that Linux takes in one call.
const MAX_IOVECS: u64 = 1024;
const IOVEC_BYTES: u64 = 16;
const MSGHDR_WORDS: usize = 7;
const MMSGHDR_BYTES: u64 = 64;
const IO_EVENT_BYTES: u64 = 32;
const IORING_ENTER_GETEVENTS: u64 = 1;
/// For a call that takes no flags.
const NO_FLAGS: u64 = 0;

/// What has to be read from the stopped thread. Tests have a fake one.
pub trait Tracee {
    fn words(&self, address: u64, count: usize) -> Option<Vec<u64>>;
    fn descriptor(&self, fd: u64) -> Descriptor;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Remainder {
    Nothing,
    /// It has consumed nothing, and can run again from its start.
    WholeCall,
    Calls(Continuation),
    /// It may have been cut short, and there is no way to go on.
    Unknown,
}

/// What is left of `call`. `done` is its result, and is positive. `scratch` is the address that `Continuation::scratch`
/// will have.
pub fn remainder_of(call: SystemCall, done: u64, scratch: u64, tracee: &impl Tracee) -> Remainder {
    PartialCall { call, done, scratch, tracee }.remainder().unwrap_or(Remainder::Nothing)
}

fn has(flags: u64, flag: i32) -> bool {
    flags as i32 & flag != 0
}

/// A call that may have been cut short. Its methods give None if nothing is left of it.
///
/// They check the counts before the descriptor, which takes system calls while the thread is stopped.
struct PartialCall<'a, T> {
    call: SystemCall,
    done: u64,
    scratch: u64,
    tracee: &'a T,
}

/// What is left of an array of `iovec`s.
struct VectorRest {
    /// The rest of the buffer in which the transfer stopped.
    partial_base: u64,
    partial_length: u64,
    /// The part of the array after that buffer.
    later_address: u64,
    later_count: u64,
}

impl<T: Tracee> PartialCall<'_, T> {
    #[expect(non_upper_case_globals, reason = "libc spells the numbers of system calls so")]
    fn remainder(&self) -> Option<Remainder> {
        use libc::*;
        let done = self.done;
        match (self.call.number, self.call.arguments) {
            (SYS_write, [fd, _, length, ..]) if done < length && self.writes_all(fd, NO_FLAGS) => {
                self.rest_of_transfer()
            }
            (SYS_sendto, [fd, _, length, flags, _]) if done < length && self.writes_all(fd, flags) => {
                self.rest_of_transfer()
            }
            (SYS_writev | SYS_pwritev2, [fd, ..]) => self.rest_of_vector(|| self.writes_all(fd, NO_FLAGS)),
            (SYS_sendmsg, [fd, _, flags, ..]) => self.rest_of_message(|| self.writes_all(fd, flags)),

            (SYS_read | SYS_pread64, [fd, _, length, ..]) if done < length && self.reads_all(fd) => {
                self.rest_of_transfer()
            }
            (SYS_readv | SYS_preadv | SYS_preadv2, [fd, ..]) => self.rest_of_vector(|| self.reads_all(fd)),
            (SYS_getrandom, [buffer, length, flags, fourth, fifth]) => {
                self.continue_with([buffer + done, self.bytes_left(length)?, flags, fourth, fifth])
            }
            (SYS_getdents64, _) => self.rest_of_transfer(),

            (SYS_recvfrom, [fd, _, length, flags, _]) if done < length && self.receives_all(fd, flags) => {
                if has(flags, MSG_PEEK) { Some(Remainder::WholeCall) } else { self.rest_of_transfer() }
            }
            (SYS_recvmsg, [fd, _, flags, ..]) if self.receives_all(fd, flags) => self.rest_of_received_message(),

            (SYS_sendfile, _) => self.rest_of_sendfile(),
            // The kernel has advanced the offsets.
            (SYS_copy_file_range, [in_fd, in_offset, out_fd, out_offset, length]) => {
                self.continue_with([in_fd, in_offset, out_fd, out_offset, self.bytes_left(length)?])
            }

            (SYS_sendmmsg, _) => self.rest_of_sendmmsg(),
            (SYS_recvmmsg, _) => self.rest_of_recvmmsg(),
            (SYS_io_getevents, [context, min_count, max_count, events, timeout]) if done < min_count => {
                let later_events = events + IO_EVENT_BYTES * done;
                self.continue_with([context, min_count - done, max_count - done, later_events, timeout])
            }
            // It reports what it has submitted, even if its wait for completions was interrupted.
            (SYS_io_uring_enter, [fd, to_submit, min_complete, flags, extra])
                if flags & IORING_ENTER_GETEVENTS != 0 && min_complete > 0 && done == to_submit =>
            {
                self.continue_with([fd, 0, min_complete, flags, extra])
            }
            _ => None,
        }
    }

    /// Whether a write returns only when it is whole, unless a signal comes.
    fn writes_all(&self, fd: u64, flags: u64) -> bool {
        match self.tracee.descriptor(fd) {
            Descriptor::Pipe { is_blocking } | Descriptor::Socket { is_blocking, .. } => {
                is_blocking && !has(flags, MSG_DONTWAIT)
            }
            Descriptor::Terminal | Descriptor::MemoryDevice => true,
            Descriptor::File | Descriptor::Other => false,
        }
    }

    /// Whether a read returns only when it is whole, unless a signal comes.
    fn reads_all(&self, fd: u64) -> bool {
        self.tracee.descriptor(fd) == Descriptor::MemoryDevice
    }

    /// Whether a receive returns only when it is whole, unless a signal comes. A datagram is whole whatever its length.
    fn receives_all(&self, fd: u64, flags: u64) -> bool {
        has(flags, MSG_WAITALL)
            && !has(flags, MSG_DONTWAIT)
            && matches!(self.tracee.descriptor(fd), Descriptor::Socket { is_blocking: true, is_stream: true, .. })
    }

    fn socket_blocks(&self, fd: u64, flags: u64) -> bool {
        !has(flags, MSG_DONTWAIT) && matches!(self.tracee.descriptor(fd), Descriptor::Socket { is_blocking: true, .. })
    }

    /// The same call with other arguments.
    fn continuation(&self, arguments: [u64; 5]) -> Continuation {
        let first = SystemCall { number: self.call.number, arguments };
        Continuation { result_so_far: self.done, first, second: None, scratch: Vec::new() }
    }

    fn continue_with(&self, arguments: [u64; 5]) -> Option<Remainder> {
        Some(Remainder::Calls(self.continuation(arguments)))
    }

    fn bytes_left(&self, length: u64) -> Option<u64> {
        length.min(MAX_TRANSFER).checked_sub(self.done).filter(|&left| left > 0)
    }

    /// The rest of a call whose arguments begin with a descriptor, a buffer and its length.
    fn rest_of_transfer(&self) -> Option<Remainder> {
        let [fd, buffer, length, fourth, fifth] = self.call.arguments;
        self.continue_with([fd, buffer + self.done, self.bytes_left(length)?, fourth, fifth])
    }

    /// The rest of a `sendfile`. Into a pipe it moves only what fits. The kernel has advanced the offset.
    fn rest_of_sendfile(&self) -> Option<Remainder> {
        let [out_fd, in_fd, offset, length, fifth] = self.call.arguments;
        let bytes_left = self.bytes_left(length)?;
        match self.tracee.descriptor(out_fd) {
            Descriptor::File | Descriptor::Socket { is_blocking: true, .. } => {
                self.continue_with([out_fd, in_fd, offset, bytes_left, fifth])
            }
            _ => None,
        }
    }

    fn rest_of_sendmmsg(&self) -> Option<Remainder> {
        let [fd, messages, count, flags, fifth] = self.call.arguments;
        let count = count.min(MAX_IOVECS);
        if self.done >= count || !self.socket_blocks(fd, flags) {
            return None;
        }
        self.continue_with([fd, messages + MMSGHDR_BYTES * self.done, count - self.done, flags, fifth])
    }

    fn rest_of_recvmmsg(&self) -> Option<Remainder> {
        let [fd, messages, count, flags, timeout] = self.call.arguments;
        if self.done >= count || has(flags, MSG_WAITFORONE) || !self.socket_blocks(fd, flags) {
            return None;
        }
        // The kernel has stored what is left of the timeout.
        let has_timed_out = timeout != 0 && self.tracee.words(timeout, 2).is_some_and(|time| time == [0, 0]);
        if has_timed_out {
            return None;
        }
        self.continue_with([fd, messages + MMSGHDR_BYTES * self.done, count - self.done, flags, timeout])
    }

    fn unfinished_iovecs(&self, address: u64, count: u64) -> Option<VectorRest> {
        let words = self.tracee.words(address, 2 * count.min(MAX_IOVECS) as usize)?;
        let (iovecs, _) = words.as_chunks();
        let mut bytes_to_skip = self.done;
        for (next_index, &[base, length]) in (1..).zip(iovecs) {
            if bytes_to_skip < length && self.done < MAX_TRANSFER {
                return Some(VectorRest {
                    partial_base: base + bytes_to_skip,
                    partial_length: length - bytes_to_skip,
                    later_address: address + IOVEC_BYTES * next_index,
                    later_count: count - next_index,
                });
            }
            bytes_to_skip = bytes_to_skip.checked_sub(length)?;
        }
        None
    }

    /// The rest of a call that takes an array of `iovec`s. The program's array must not change, and a copy may not fit
    /// on its stack. So one call finishes the partial buffer, and a second takes the later ones from the array itself.
    fn rest_of_vector(&self, moves_all: impl Fn() -> bool) -> Option<Remainder> {
        let [fd, iovecs, count, fourth, fifth] = self.call.arguments;
        let rest = self.unfinished_iovecs(iovecs, count)?;
        if !moves_all() {
            return None;
        }
        let mut continuation = self.continuation([fd, self.scratch, 1, fourth, fifth]);
        continuation.scratch = vec![rest.partial_base, rest.partial_length];
        if rest.later_count > 0 {
            continuation.second = Some(SecondCall {
                whole_first_result: rest.partial_length,
                second_argument: rest.later_address,
                third_argument: rest.later_count,
            });
        }
        Some(Remainder::Calls(continuation))
    }

    /// As `rest_of_vector`, for a call that takes a `msghdr`. The address and the control data have gone with the first
    /// byte.
    fn rest_of_message(&self, moves_all: impl Fn() -> bool) -> Option<Remainder> {
        let [fd, header, flags, fourth, fifth] = self.call.arguments;
        let [_name, _name_length, iovecs, count, ..] = self.tracee.words(header, MSGHDR_WORDS)?[..] else {
            return None;
        };
        let rest = self.unfinished_iovecs(iovecs, count)?;
        if !moves_all() {
            return None;
        }
        // The scratch space has the partial buffer's `iovec`, and then the two headers.
        let first_header = self.scratch + IOVEC_BYTES;
        let second_header = first_header + 8 * MSGHDR_WORDS as u64;
        let header_for = |iovecs: u64, count: u64| [0, 0, iovecs, count, 0, 0, 0];
        let mut continuation = self.continuation([fd, first_header, flags, fourth, fifth]);
        continuation.scratch = vec![rest.partial_base, rest.partial_length];
        continuation.scratch.extend(header_for(self.scratch, 1));
        continuation.scratch.extend(header_for(rest.later_address, rest.later_count));
        if rest.later_count > 0 {
            continuation.second = Some(SecondCall {
                whole_first_result: rest.partial_length,
                second_argument: second_header,
                third_argument: flags,
            });
        }
        Some(Remainder::Calls(continuation))
    }

    fn rest_of_received_message(&self) -> Option<Remainder> {
        let [fd, header, flags, ..] = self.call.arguments;
        // The caller has checked `receives_all`.
        let moves_all = || true;
        let rest = self.rest_of_message(moves_all)?;
        let [.., control, control_bytes, _flags] = self.tracee.words(header, MSGHDR_WORDS)?[..] else { return None };
        let is_unix = matches!(self.tracee.descriptor(fd), Descriptor::Socket { is_unix: true, .. });
        if has(flags, MSG_PEEK) {
            Some(Remainder::WholeCall)
        } else if !is_unix || control == 0 {
            Some(rest)
        } else if control_bytes > 0 {
            // Passed descriptors end a receive.
            None
        } else {
            // Descriptors may come with the rest, and the kernel has overwritten the size of the room for them.
            Some(Remainder::Unknown)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ARRAY: u64 = 0x1000;
    const SCRATCH: u64 = 0x9000;
    const PIPE: Descriptor = Descriptor::Pipe { is_blocking: true };

    /// Its memory is one array, at `ARRAY`.
    struct Fake {
        descriptor: Descriptor,
        memory: Vec<u64>,
    }

    impl Tracee for Fake {
        fn words(&self, address: u64, count: usize) -> Option<Vec<u64>> {
            Some(self.memory.get((address - ARRAY) as usize / 8..)?.get(..count)?.to_vec())
        }

        fn descriptor(&self, _: u64) -> Descriptor {
            self.descriptor
        }
    }

    fn after_10_of_100(number: i64, flags: i32, descriptor: Descriptor) -> Option<[u64; 5]> {
        let call = SystemCall { number, arguments: [3, 5000, 100, flags as u64, 0] };
        match remainder_of(call, 10, SCRATCH, &Fake { descriptor, memory: Vec::new() }) {
            Remainder::Calls(continuation) => Some(continuation.first.arguments),
            _ => None,
        }
    }

    #[test]
    fn only_a_call_that_would_have_moved_everything_is_continued() {
        let socket = |is_stream| Descriptor::Socket { is_blocking: true, is_stream, is_unix: false };
        assert_eq!(after_10_of_100(libc::SYS_write, 0, PIPE), Some([3, 5010, 90, 0, 0]));
        assert!(after_10_of_100(libc::SYS_read, 0, Descriptor::MemoryDevice).is_some());
        assert!(after_10_of_100(libc::SYS_recvfrom, MSG_WAITALL, socket(true)).is_some());
        for (number, flags, descriptor) in [
            (libc::SYS_read, 0, PIPE),
            (libc::SYS_read, 0, Descriptor::Terminal),
            (libc::SYS_write, 0, Descriptor::File),
            (libc::SYS_write, 0, Descriptor::Pipe { is_blocking: false }),
            (libc::SYS_sendto, MSG_DONTWAIT, socket(true)),
            (libc::SYS_recvfrom, 0, socket(true)),
            (libc::SYS_recvfrom, MSG_WAITALL, socket(false)),
            (libc::SYS_sendfile, 100, PIPE),
        ] {
            assert_eq!(after_10_of_100(number, flags, descriptor), None, "call {number} on {descriptor:?}");
        }
    }

    /// The address of each byte in an array of `iovec`s.
    fn bytes_of(iovecs: &[u64]) -> Vec<u64> {
        iovecs.as_chunks().0.iter().flat_map(|&[base, length]| base..base + length).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(12),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_rest_of_a_writev_is_exactly_the_bytes_not_yet_written(
            lengths in prop::collection::vec(0..20u64, 1..8),
            done in 1..80u64,
        ) {
            let array: Vec<u64> = (0..).zip(&lengths).flat_map(|(index, &length)| [100 * index, length]).collect();
            let all = bytes_of(&array);
            let tracee = Fake { descriptor: PIPE, memory: array };
            let done = done.min(all.len() as u64);
            let call = SystemCall { number: libc::SYS_writev, arguments: [3, ARRAY, lengths.len() as u64, 0, 0] };
            let mut rest = Vec::new();
            if let Remainder::Calls(continuation) = remainder_of(call, done, SCRATCH, &tracee) {
                rest = bytes_of(&continuation.scratch);
                if let Some(second) = continuation.second {
                    prop_assert_eq!(second.whole_first_result, rest.len() as u64);
                    let later = tracee.words(second.second_argument, 2 * second.third_argument as usize).unwrap();
                    rest.extend(bytes_of(&later));
                }
            }
            prop_assert_eq!(rest, &all[done as usize..]);
        }
    }
}
