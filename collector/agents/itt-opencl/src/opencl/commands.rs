//! The hooks of the `clEnqueue…` functions that do work on a device.

use fathom_agent_trace::Operation::{self, Copy, Fill, Kernel, Map};

use super::Command;
use super::next::{self, SUCCESS, call, slot};

const KERNEL_FUNCTION_NAME: usize = 0x1190;
const IMAGE_ELEMENT_SIZE: usize = 0x1111;

/// The product of the first `count` sizes at `sizes`.
fn volume(sizes: usize, count: usize) -> usize {
    // SAFETY: the runtime has accepted the call, so a pointer that is not null has that many.
    let size = |index: usize| unsafe { (sizes as *const usize).add(index).read_unaligned() };
    if sizes == 0 { 0 } else { (0..count as u32 as usize).map(size).fold(1, usize::saturating_mul) }
}

fn pixels(image: usize, region: usize) -> usize {
    volume(region, 3).saturating_mul(next::word(slot::IMAGE_INFO, image, IMAGE_ELEMENT_SIZE).unwrap_or(0))
}

fn name_of(kernel: usize) -> Vec<u8> {
    next::text(slot::KERNEL_INFO, kernel, KERNEL_FUNCTION_NAME)
}

/// Each takes a queue first, and a wait list and an event after its own arguments. One that maps has a place for its
/// status after those, and returns a pointer.
macro_rules! hooks {
    ($($slot:literal ($($own:ident),*) $(+ $status:ident)? => $operation:expr, $name:expr, $size:expr;)*) => {
        pub fn hooks() -> Vec<(usize, *const ())> {
            vec![$({
                extern "C" fn hook(queue: usize, $($own: usize,)* waits: usize, list: usize, event: usize $(, $status: usize)?) -> usize {
                    let mut command = Command::new(queue, event);
                    let result = call!($slot, queue, $($own,)* waits, list, command.place() $(, $status)?);
                    let statuses: &[usize] = &[$($status)?];
                    if if statuses.is_empty() { result as i32 == SUCCESS } else { result != 0 } {
                        let operation: Operation = $operation;
                        command.follow(operation, $name.as_ref(), $size);
                    }
                    result
                }
                ($slot, hook as *const ())
            }),*]
        }
    };
}

hooks! {
    48 (buffer, blocks, offset, size, to) => Copy, "read buffer", size;
    49 (buffer, blocks, offset, size, from) => Copy, "write buffer", size;
    50 (from, to, from_offset, to_offset, size) => Copy, "copy buffer", size;
    51 (image, blocks, origin, region, row, slice, to) => Copy, "read image", pixels(image, region);
    52 (image, blocks, origin, region, row, slice, from) => Copy, "write image", pixels(image, region);
    53 (from, to, from_origin, to_origin, region) => Copy, "copy image", pixels(from, region);
    54 (image, buffer, origin, region, offset) => Copy, "copy image to buffer", pixels(image, region);
    55 (buffer, image, offset, origin, region) => Copy, "copy buffer to image", pixels(image, region);
    56 (buffer, blocks, flags, offset, size) + status => Map, "map buffer", size;
    57 (image, blocks, flags, origin, region, row, slice) + status => Map, "map image", pixels(image, region);
    58 (object, pointer) => Map, "unmap", 0;
    59 (kernel, dimensions, offsets, sizes, groups) => Kernel, name_of(kernel), volume(sizes, dimensions);
    60 (kernel) => Kernel, name_of(kernel), 1;
    86 (buffer, blocks, at, host_at, region, row, slice, host_row, host_slice, to) => Copy, "read buffer", volume(region, 3);
    87 (buffer, blocks, at, host_at, region, row, slice, host_row, host_slice, from) => Copy, "write buffer", volume(region, 3);
    88 (from, to, from_at, to_at, region, row, slice, to_row, to_slice) => Copy, "copy buffer", volume(region, 3);
    102 (buffer, pattern, pattern_size, offset, size) => Fill, "fill buffer", size;
    103 (image, colour, origin, region) => Fill, "fill image", pixels(image, region);
    104 (count, objects, flags) => Copy, "migrate", 0;
    129 (blocks, to, from, size) => Copy, "copy shared memory", size;
    130 (to, pattern, pattern_size, size) => Fill, "fill shared memory", size;
    131 (blocks, flags, pointer, size) => Map, "map shared memory", size;
    132 (pointer) => Map, "unmap shared memory", 0;
    1000 (blocks, to, from, size) => Copy, "copy unified memory", size;
    1001 (to, pattern, pattern_size, size) => Fill, "fill unified memory", size;
    1002 (to, value, size) => Fill, "fill unified memory", size;
    1003 (pointer, size, flags) => Copy, "migrate unified memory", size;
}
