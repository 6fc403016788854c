//! The smallest use of OpenCL: one buffer, written once. The loader is opened with dlopen, as most machines have none.

use std::ffi::CStr;

const ANY_DEVICE: usize = 0xffff_ffff;
const READ_WRITE: usize = 1;
const CL_TRUE: usize = 1;
const NO_LOADER: &str = "no OpenCL loader is installed";

type Function = extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize) -> usize;

/// The handle of `libOpenCL.so.1`, which is never closed.
struct Loader(*mut libc::c_void);

impl Loader {
    fn open() -> Result<Loader, &'static str> {
        // SAFETY: the name is a C string.
        let handle = unsafe { libc::dlopen(c"libOpenCL.so.1".as_ptr(), libc::RTLD_NOW) };
        if handle.is_null() { Err(NO_LOADER) } else { Ok(Loader(handle)) }
    }

    /// Calls an OpenCL function. The arguments that are not given are 0 or null.
    fn call(&self, name: &CStr, arguments: &[usize]) -> Result<usize, &'static str> {
        // SAFETY: the handle is open, and the name is a C string.
        let symbol = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        if symbol.is_null() {
            return Err(NO_LOADER);
        }
        // SAFETY: each function takes at most nine integers or pointers, and the C ABI allows passing extra ones.
        let function = unsafe { std::mem::transmute::<*mut libc::c_void, Function>(symbol) };
        let arg = |index: usize| arguments.get(index).copied().unwrap_or(0);
        Ok(function(arg(0), arg(1), arg(2), arg(3), arg(4), arg(5), arg(6), arg(7), arg(8)))
    }

    fn first_device(&self) -> Result<usize, &'static str> {
        let mut platforms = [0usize; 8];
        self.call(c"clGetPlatformIDs", &[platforms.len(), platforms.as_mut_ptr() as usize])?;
        for platform in platforms.into_iter().filter(|&platform| platform != 0) {
            let mut device = 0usize;
            let status = self.call(c"clGetDeviceIDs", &[platform, ANY_DEVICE, 1, (&raw mut device) as usize]);
            if status.is_ok_and(is_success) {
                return Ok(device);
            }
        }
        Err("OpenCL has no device")
    }
}

/// A status is a `cl_int`, so the upper half of the register is undefined.
fn is_success(status: usize) -> bool {
    status as i32 == 0
}

/// The error is the reason, for the user.
pub fn write_a_buffer() -> Result<(), &'static str> {
    let loader = Loader::open()?;
    let device = loader.first_device()?;
    let data = [0u8; 4096];
    let context = loader.call(c"clCreateContext", &[0, 1, (&raw const device) as usize])?;
    let queue = loader.call(c"clCreateCommandQueue", &[context, device])?;
    let buffer = loader.call(c"clCreateBuffer", &[context, READ_WRITE, data.len()])?;
    let status =
        loader.call(c"clEnqueueWriteBuffer", &[queue, buffer, CL_TRUE, 0, data.len(), data.as_ptr() as usize])?;
    if is_success(status) { Ok(()) } else { Err("OpenCL's device refused a transfer") }
}
