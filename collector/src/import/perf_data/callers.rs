//! An imported sample's stack: unwound from its copy, or from its chain or the processor's record of calls.

use fathom_schemas::stored::StackState;

use super::describe::Description;
use crate::arch;
use crate::perf_records::Sample;
use crate::record::address_space::AddressSpace;
use crate::record::stacks::Unwinder;
use crate::unwind::Step;

/// A thread begins in one of these, which seldom keep the frame pointer that would lead on to its first frame.
const STARTING_LIBRARIES: [&str; 4] = ["libc.so", "libc-", "libpthread", "ld-"];

/// The first is a program counter. The others are return addresses, which become addresses inside their calls.
fn within_calls(chain: &[u64]) -> impl Iterator<Item = u64> {
    let addresses = chain.iter().enumerate().filter(|(_, address)| **address != 0);
    addresses.map(|(index, address)| address - u64::from(index > 0))
}

/// False if the binaries show that the outermost of these frames has a caller.
fn may_be_whole(frames: &[u64], space: &AddressSpace) -> bool {
    let is_starting = |address: &u64| {
        let region = space.find(*address);
        region.is_some_and(|region| STARTING_LIBRARIES.iter().any(|name| region.module.row.name.starts_with(name)))
    };
    let Some(outermost) = frames.last() else { return true };
    if is_starting(outermost) {
        return !frames.iter().all(is_starting);
    }
    let region = space.find(*outermost);
    let step = region.and_then(|region| Some(region.module.binary.as_ref()?.step(region.module_address(*outermost))));
    matches!(step, None | Some(Step::Root))
}

fn user_frames(sample: &Sample, space: &AddressSpace) -> Vec<u64> {
    let mut frames: Vec<u64> = within_calls(&sample.chain.user).collect();
    if let Some(calls) = sample.open_calls.as_ref().filter(|calls| !calls.is_empty()) {
        frames.truncate(1);
        frames.extend(sample.address.filter(|_| frames.is_empty() && sample.is_user));
        frames.extend(calls);
    }
    // What follows an address outside all code is the program's data.
    if !space.regions().is_empty() {
        let callers = frames.iter().skip(1).take_while(|&&address| space.find(address).is_some()).count();
        frames.truncate(1 + callers);
    }
    frames
}

/// The sample's addresses, innermost first, each with whether it is the user's.
pub fn of(
    sample: &Sample,
    space: &AddressSpace,
    description: &Description,
    unwinder: &mut Unwinder,
) -> (Vec<(u64, bool)>, StackState) {
    let layout = &description.events[sample.event].layout;
    let mut addresses: Vec<_> = within_calls(&sample.chain.kernel).map(|address| (address, false)).collect();
    if addresses.is_empty() && !sample.is_user {
        addresses.extend(sample.address.map(|address| (address, false)));
    }
    let can_unwind = !sample.is_32_bit && description.machine.architecture == arch::NAME;
    let registers = arch::perf_registers(layout.user_registers, &sample.registers)
        .filter(|registers| can_unwind && space.find(registers.pc()).is_some());
    if let Some((copy, registers)) = sample.stack.as_ref().zip(registers) {
        let state = unwinder.unwind_copy(registers, copy, space);
        addresses.extend(unwinder.frames.iter().map(|frame| (frame.address, true)));
        return (addresses, state);
    }
    let mut frames = user_frames(sample, space);
    if frames.is_empty() && sample.is_user {
        frames.extend(sample.address);
    }
    let is_cut = sample.stack.is_some()
        || sample.chain.deferred_cookie.is_some()
        || (layout.has_callers() && !may_be_whole(&frames, space));
    addresses.extend(frames.into_iter().map(|address| (address, true)));
    (addresses, if is_cut { StackState::Cut } else { StackState::Whole })
}
