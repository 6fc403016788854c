//! Calls to the next layer, or the driver.

use std::sync::OnceLock;

use super::extensions;

pub const SUCCESS: i32 = 0;
const MAX_TEXT_BYTES: usize = 1 << 20;

/// Places in the loader's table.
pub mod slot {
    pub const DEVICE_INFO: usize = 3;
    pub const IMAGE_INFO: usize = 21;
    pub const PROGRAM_INFO: usize = 32;
    pub const KERNEL_INFO: usize = 39;
    pub const RETAIN_EVENT: usize = 43;
    pub const RELEASE_EVENT: usize = 44;
    pub const EVENT_PROFILING_INFO: usize = 45;
    pub const SET_EVENT_CALLBACK: usize = 81;
}

static BELOW: OnceLock<Vec<usize>> = OnceLock::new();

/// The functions of extensions have slots of our own, beyond the loader's table.
pub const FIRST_EXTENSION: usize = 1000;
static EXTENSIONS: [OnceLock<usize>; extensions::NAMES.len()] = [const { OnceLock::new() }; extensions::NAMES.len()];

pub fn set(table: &[usize]) {
    BELOW.get_or_init(|| table.to_vec());
}

pub fn function(slot: usize) -> Option<usize> {
    match slot.checked_sub(FIRST_EXTENSION) {
        Some(index) => EXTENSIONS.get(index)?.get().copied(),
        None => BELOW.get()?.get(slot).copied().filter(|&function| function != 0),
    }
}

/// Puts a driver's function into an extension's slot, and returns whether that is the one which it holds.
pub fn claim_extension(slot: usize, function: usize) -> bool {
    EXTENSIONS.get(slot - FIRST_EXTENSION).is_some_and(|own| *own.get_or_init(|| function) == function)
}

/// Its result is a status in the low half, or a pointer.
macro_rules! call {
    (@word $argument:expr) => { usize };
    ($slot:expr, $($argument:expr),*) => {
        match $crate::opencl::next::function($slot) {
            None => usize::MAX,
            Some(function) => {
                // SAFETY: each caller passes as many words as the function in that slot takes.
                let function = unsafe { std::mem::transmute::<usize, extern "C" fn($(call!(@word $argument)),*) -> usize>(function) };
                function($($argument),*)
            }
        }
    };
}
pub(super) use call;

/// A property of 64 bits, from one of the `clGet…Info` functions.
pub fn word(slot: usize, object: usize, name: usize) -> Option<usize> {
    let mut value = 0usize;
    let status = call!(slot, object, name, 8, (&raw mut value) as usize, 0);
    (status as i32 == SUCCESS).then_some(value)
}

/// The same for a text. Empty if there is none, or it is over 1 MiB.
pub fn text(slot: usize, object: usize, name: usize) -> Vec<u8> {
    let mut length = 0usize;
    call!(slot, object, name, 0, 0, (&raw mut length) as usize);
    let mut text = vec![0u8; if length <= MAX_TEXT_BYTES { length } else { 0 }];
    call!(slot, object, name, text.len(), text.as_mut_ptr() as usize, 0);
    text.truncate(text.iter().position(|&byte| byte == 0).unwrap_or(0));
    text
}
