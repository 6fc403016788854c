//! The commands of extensions, which a program gets by name and calls past the loader's table.

use std::ffi::CStr;

use fathom_agent_trace::Operation;

use super::next::{self, FIRST_EXTENSION, SUCCESS, call};
use super::{Command, commands};

const EVENT_INFO: usize = 42;
const ADDRESS_OF_EXTENSION: usize = 65;
const ADDRESS_OF_PLATFORMS_EXTENSION: usize = 107;
const EVENT_QUEUE: usize = 0x11d0;
/// In the order of their slots, from `FIRST_EXTENSION` on.
pub const NAMES: [&CStr; 5] = [
    c"clEnqueueMemcpyINTEL",
    c"clEnqueueMemFillINTEL",
    c"clEnqueueMemsetINTEL",
    c"clEnqueueMigrateMemINTEL",
    c"clEnqueueCommandBufferKHR",
];
const COMMAND_BUFFER: usize = FIRST_EXTENSION + 4;

pub fn hooks() -> [(usize, *const ()); 2] {
    [(ADDRESS_OF_EXTENSION, address_of as _), (ADDRESS_OF_PLATFORMS_EXTENSION, address_on_platform as _)]
}

/// The hook for the driver's function of this name, or else that function. A hook serves the first driver that has one.
fn hooked(name: usize, function: usize) -> usize {
    if function == 0 || name == 0 {
        return function;
    }
    // SAFETY: the driver has found a function by this name, so it is a C string.
    let name = unsafe { CStr::from_ptr(name as *const _) };
    let slot = NAMES.iter().position(|known| *known == name).map(|index| FIRST_EXTENSION + index);
    let slot = slot.filter(|&slot| next::claim_extension(slot, function));
    let mut hooks = commands::hooks().into_iter().chain([(COMMAND_BUFFER, command_buffer as _)]);
    hooks.find(|(own, _)| Some(*own) == slot).map_or(function, |(_, hook)| hook as usize)
}

extern "C" fn address_of(name: usize) -> usize {
    hooked(name, call!(ADDRESS_OF_EXTENSION, name))
}

extern "C" fn address_on_platform(platform: usize, name: usize) -> usize {
    hooked(name, call!(ADDRESS_OF_PLATFORMS_EXTENSION, platform, name))
}

/// All its commands count as one. It need not be given a queue, so its event is asked for that.
extern "C" fn command_buffer(
    count: usize,
    queues: usize,
    buffer: usize,
    waits: usize,
    list: usize,
    event: usize,
) -> usize {
    let mut command = Command::new(0, event);
    let result = call!(COMMAND_BUFFER, count, queues, buffer, waits, list, command.place());
    if result as i32 == SUCCESS {
        command.queue = next::word(EVENT_INFO, command.event(), EVENT_QUEUE).unwrap_or(0);
        command.follow(Operation::Kernel, b"command buffer", 0);
    }
    result
}
