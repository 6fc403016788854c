//! The smallest use of OpenCL: one buffer, written once. The loader is opened by hand, as most machines have none.

use std::ffi::CStr;

const ANY_DEVICE: usize = 0xffff_ffff;
const READ_WRITE: usize = 1;

type Function = extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize) -> usize;

/// Returns why it could not.
pub fn write_a_buffer() -> Result<(), &'static str> {
    // SAFETY: the name is a C string, and the library stays open.
    let loader = unsafe { libc::dlopen(c"libOpenCL.so.1".as_ptr(), libc::RTLD_NOW) };
    let call = |name: &CStr, arguments: &[usize]| {
        // SAFETY: the handle is open, and the name is a C string.
        let symbol =
            Some(loader).filter(|loader| !loader.is_null()).map(|loader| unsafe { libc::dlsym(loader, name.as_ptr()) });
        let symbol = symbol.filter(|symbol| !symbol.is_null()).ok_or("no OpenCL loader is installed")?;
        // SAFETY: each of these takes at most nine integers or pointers, and C's calls allow passing more than that.
        let function = unsafe { std::mem::transmute::<*mut libc::c_void, Function>(symbol) };
        let [a, b, c, d, e, f, g, h, i] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        Ok::<_, &'static str>(function(a, b, c, d, e, f, g, h, i))
    };
    let (mut platforms, mut device, data) = ([0usize; 8], 0usize, [0u8; 4096]);
    call(c"clGetPlatformIDs", &[platforms.len(), platforms.as_mut_ptr() as usize])?;
    let place = (&raw mut device) as usize;
    let has_device = |platform: &usize| {
        call(c"clGetDeviceIDs", &[*platform, ANY_DEVICE, 1, place]).is_ok_and(|status| status as i32 == 0)
    };
    platforms.into_iter().filter(|&platform| platform != 0).find(has_device).ok_or("OpenCL has no device")?;
    let context = call(c"clCreateContext", &[0, 1, place])?;
    let queue = call(c"clCreateCommandQueue", &[context, device])?;
    let buffer = call(c"clCreateBuffer", &[context, READ_WRITE, data.len()])?;
    let status = call(c"clEnqueueWriteBuffer", &[queue, buffer, 1, 0, data.len(), data.as_ptr() as usize])?;
    if status as i32 == 0 { Ok(()) } else { Err("OpenCL's device refused a transfer") }
}
