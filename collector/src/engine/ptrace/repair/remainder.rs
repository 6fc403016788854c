//! What is left to do of a system call that returned a count. It does no I/O of its own.
//!
//! A count may be short for a reason of the call's own, such as the end of a file. So a call is continued only where,
//! in that case, the continuation returns at once and changes nothing.

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL};

use super::Descriptor;
use crate::arch::{Continuation, SecondCall, SystemCall};

/// The most bytes that Linux moves in one call.
const MAX_TRANSFER: u64 = 0x7fff_f000;
const MAX_IOVECS: u64 = 1024;
const IOVEC_BYTES: u64 = 16;
const MSGHDR_WORDS: usize = 7;
const MMSGHDR_BYTES: u64 = 64;
const IO_EVENT_BYTES: u64 = 32;
const IORING_ENTER_GETEVENTS: u64 = 1;

pub trait Target {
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

/// `done` is the call's result, and is positive. `scratch` is the address that `Continuation::scratch` will have.
#[expect(non_upper_case_globals, reason = "libc spells the numbers of system calls so")]
pub fn of(call: SystemCall, done: u64, scratch: u64, target: &impl Target) -> Remainder {
    use libc::*;
    let [a, b, c, d, e] = call.arguments;
    let cut = Cut { call, done, scratch, target };
    let remainder = match call.number {
        SYS_write if done < c && cut.writes_all(a, 0) => cut.of_buffer(1, 2),
        SYS_sendto if done < c && cut.writes_all(a, d) => cut.of_buffer(1, 2),
        SYS_writev | SYS_pwritev2 => cut.of_vector(|| cut.writes_all(a, 0)),
        SYS_sendmsg => cut.of_message(|| cut.writes_all(a, c)),

        SYS_read | SYS_pread64 if done < c && cut.is_endless(a) => cut.of_buffer(1, 2),
        SYS_readv | SYS_preadv | SYS_preadv2 => cut.of_vector(|| cut.is_endless(a)),
        SYS_getrandom => cut.of_buffer(0, 1),
        SYS_getdents64 => cut.of_buffer(1, 2),

        SYS_recvfrom if done < c && cut.receives_all(a, d) && has(d, MSG_PEEK) => Some(Remainder::WholeCall),
        SYS_recvfrom if done < c && cut.receives_all(a, d) => cut.of_buffer(1, 2),
        SYS_recvmsg if cut.receives_all(a, c) => cut.of_received_message(),

        // Into a pipe it moves only what fits. The kernel has advanced the offsets.
        SYS_sendfile if done < d => match target.descriptor(a) {
            Descriptor::File | Descriptor::Socket { blocks: true, .. } => cut.of_length(3),
            _ => None,
        },
        SYS_copy_file_range => cut.of_length(4),

        SYS_sendmmsg if done < c.min(MAX_IOVECS) && cut.socket_blocks(a, d) => {
            cut.with([a, b + MMSGHDR_BYTES * done, c.min(MAX_IOVECS) - done, d, e])
        }
        SYS_recvmmsg if done < c && !has(d, MSG_WAITFORONE) && cut.socket_blocks(a, d) => {
            // The kernel has stored what is left of the timeout.
            let has_timed_out = e != 0 && target.words(e, 2).is_some_and(|time| time == [0, 0]);
            cut.with([a, b + MMSGHDR_BYTES * done, c - done, d, e]).filter(|_| !has_timed_out)
        }
        SYS_io_getevents if done < b => cut.with([a, b - done, c - done, d + IO_EVENT_BYTES * done, e]),
        // It reports what it submitted, even if its wait for completions was broken off.
        SYS_io_uring_enter if d & IORING_ENTER_GETEVENTS != 0 && c > 0 && done == b => cut.with([a, 0, c, d, e]),
        _ => None,
    };
    remainder.unwrap_or(Remainder::Nothing)
}

fn has(flags: u64, flag: i32) -> bool {
    flags as i32 & flag != 0
}

/// A call that may have been cut short. Its methods give None if nothing is left of it.
struct Cut<'a, T> {
    call: SystemCall,
    done: u64,
    scratch: u64,
    target: &'a T,
}

/// What is left of an array of buffers.
struct VectorRest {
    /// The rest of the buffer in which the transfer stopped, as an `iovec`.
    begun: [u64; 2],
    later_address: u64,
    later_count: u64,
}

impl<T: Target> Cut<'_, T> {
    fn socket_blocks(&self, fd: u64, flags: u64) -> bool {
        !has(flags, MSG_DONTWAIT) && matches!(self.target.descriptor(fd), Descriptor::Socket { blocks: true, .. })
    }

    fn is_endless(&self, fd: u64) -> bool {
        self.target.descriptor(fd) == Descriptor::Endless
    }

    /// Whether a write returns only when it is whole, unless a signal comes.
    fn writes_all(&self, fd: u64, flags: u64) -> bool {
        match self.target.descriptor(fd) {
            Descriptor::Pipe { blocks } | Descriptor::Socket { blocks, .. } => blocks && !has(flags, MSG_DONTWAIT),
            Descriptor::Terminal | Descriptor::Endless => true,
            Descriptor::File | Descriptor::Other => false,
        }
    }

    /// The same for a receive. A datagram is whole whatever its length.
    fn receives_all(&self, fd: u64, flags: u64) -> bool {
        has(flags, MSG_WAITALL)
            && !has(flags, MSG_DONTWAIT)
            && matches!(self.target.descriptor(fd), Descriptor::Socket { blocks: true, is_stream: true, .. })
    }

    fn continuation(&self, arguments: [u64; 5]) -> Continuation {
        Continuation {
            done: self.done,
            first: SystemCall { arguments, ..self.call },
            second: None,
            scratch: Vec::new(),
        }
    }

    fn with(&self, arguments: [u64; 5]) -> Option<Remainder> {
        Some(Remainder::Calls(self.continuation(arguments)))
    }

    fn bytes_left(&self, length: u64) -> Option<u64> {
        length.min(MAX_TRANSFER).checked_sub(self.done).filter(|&left| left > 0)
    }

    /// For a call whose argument with this index is a count of bytes.
    fn of_length(&self, length: usize) -> Option<Remainder> {
        let mut arguments = self.call.arguments;
        arguments[length] = self.bytes_left(arguments[length])?;
        self.with(arguments)
    }

    /// For a call whose arguments with these indexes are a buffer and its length.
    fn of_buffer(&self, buffer: usize, length: usize) -> Option<Remainder> {
        let mut arguments = self.call.arguments;
        arguments[buffer] += self.done;
        arguments[length] = self.bytes_left(arguments[length])?;
        self.with(arguments)
    }

    fn vector_rest(&self, address: u64, count: u64) -> Option<VectorRest> {
        let words = self.target.words(address, 2 * count.min(MAX_IOVECS) as usize)?;
        let mut skipped = self.done;
        for (index, &[base, length]) in (1..).zip(words.as_chunks().0) {
            if skipped < length && self.done < MAX_TRANSFER {
                let begun = [base + skipped, length - skipped];
                return Some(VectorRest {
                    begun,
                    later_address: address + IOVEC_BYTES * index,
                    later_count: count - index,
                });
            }
            skipped = skipped.checked_sub(length)?;
        }
        None
    }

    /// The program's array must not change, and a copy may not fit on its stack. So one call finishes the buffer
    /// that was begun, and a second takes the later ones from the array itself.
    fn of_vector(&self, moves_all: impl Fn() -> bool) -> Option<Remainder> {
        let [fd, address, count, d, e] = self.call.arguments;
        let rest = self.vector_rest(address, count).filter(|_| moves_all())?;
        let second = SecondCall {
            whole_first_result: rest.begun[1],
            buffers: rest.later_address,
            third_argument: rest.later_count,
        };
        Some(Remainder::Calls(Continuation {
            second: (rest.later_count > 0).then_some(second),
            scratch: rest.begun.to_vec(),
            ..self.continuation([fd, self.scratch, 1, d, e])
        }))
    }

    /// The same with two `msghdr`s. The address and the control data have gone with the first byte.
    fn of_message(&self, moves_all: impl Fn() -> bool) -> Option<Remainder> {
        let [fd, header, flags, d, e] = self.call.arguments;
        let [_, _, address, count, ..] = self.target.words(header, MSGHDR_WORDS)?[..] else { return None };
        let rest = self.vector_rest(address, count).filter(|_| moves_all())?;
        let first_header = self.scratch + IOVEC_BYTES;
        let second_header = first_header + 8 * MSGHDR_WORDS as u64;
        let header_of = |iovecs: u64, count: u64| [0, 0, iovecs, count, 0, 0, 0];
        let headers = [header_of(self.scratch, 1), header_of(rest.later_address, rest.later_count)];
        let second = SecondCall { whole_first_result: rest.begun[1], buffers: second_header, third_argument: flags };
        Some(Remainder::Calls(Continuation {
            second: (rest.later_count > 0).then_some(second),
            scratch: [&rest.begun[..], headers.as_flattened()].concat(),
            ..self.continuation([fd, first_header, flags, d, e])
        }))
    }

    fn of_received_message(&self) -> Option<Remainder> {
        let [fd, header, flags, ..] = self.call.arguments;
        let rest = self.of_message(|| true)?;
        let [.., control, control_bytes, _] = self.target.words(header, MSGHDR_WORDS)?[..] else { return None };
        let is_unix = matches!(self.target.descriptor(fd), Descriptor::Socket { is_unix: true, .. });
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
    const PIPE: Descriptor = Descriptor::Pipe { blocks: true };

    /// Its memory is one array, at `ARRAY`.
    struct Fake(Descriptor, Vec<u64>);

    impl Target for Fake {
        fn words(&self, address: u64, count: usize) -> Option<Vec<u64>> {
            Some(self.1.get((address - ARRAY) as usize / 8..)?.get(..count)?.to_vec())
        }

        fn descriptor(&self, _: u64) -> Descriptor {
            self.0
        }
    }

    fn after_10_of_100(number: i64, flags: i32, descriptor: Descriptor) -> Option<[u64; 5]> {
        let call = SystemCall { number, arguments: [3, 5000, 100, flags as u64, 0] };
        match of(call, 10, SCRATCH, &Fake(descriptor, Vec::new())) {
            Remainder::Calls(continuation) => Some(continuation.first.arguments),
            _ => None,
        }
    }

    #[test]
    fn only_a_call_that_would_have_moved_everything_is_continued() {
        let socket = |is_stream| Descriptor::Socket { blocks: true, is_stream, is_unix: false };
        assert_eq!(after_10_of_100(libc::SYS_write, 0, PIPE), Some([3, 5010, 90, 0, 0]));
        assert!(after_10_of_100(libc::SYS_read, 0, Descriptor::Endless).is_some());
        assert!(after_10_of_100(libc::SYS_recvfrom, MSG_WAITALL, socket(true)).is_some());
        for (number, flags, descriptor) in [
            (libc::SYS_read, 0, PIPE),
            (libc::SYS_read, 0, Descriptor::Terminal),
            (libc::SYS_write, 0, Descriptor::File),
            (libc::SYS_write, 0, Descriptor::Pipe { blocks: false }),
            (libc::SYS_sendto, MSG_DONTWAIT, socket(true)),
            (libc::SYS_recvfrom, 0, socket(true)),
            (libc::SYS_recvfrom, MSG_WAITALL, socket(false)),
            (libc::SYS_sendfile, 100, PIPE),
        ] {
            assert_eq!(after_10_of_100(number, flags, descriptor), None, "call {number} on {descriptor:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_rest_of_a_writev_is_exactly_the_bytes_not_yet_written(lengths in prop::collection::vec(0..20u64, 1..8), done in 1..80u64) {
            let array: Vec<u64> = (0..).zip(&lengths).flat_map(|(index, &length)| [100 * index, length]).collect();
            let bytes_of = |iovecs: &[u64]| iovecs.chunks(2).flat_map(|iovec| iovec[0]..iovec[0] + iovec[1]).collect::<Vec<_>>();
            let (all, target) = (bytes_of(&array), Fake(PIPE, array));
            let done = done.min(all.len() as u64);
            let call = SystemCall { number: libc::SYS_writev, arguments: [3, ARRAY, lengths.len() as u64, 0, 0] };
            let mut rest = Vec::new();
            if let Remainder::Calls(continuation) = of(call, done, SCRATCH, &target) {
                rest = bytes_of(&continuation.scratch);
                if let Some(second) = continuation.second {
                    prop_assert_eq!(second.whole_first_result, rest.len() as u64);
                    rest.extend(bytes_of(&target.words(second.buffers, 2 * second.third_argument as usize).unwrap()));
                }
            }
            prop_assert_eq!(rest, &all[done as usize..]);
        }
    }
}
