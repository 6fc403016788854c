//! The program that `fathom demo` and `fathom doctor` profile.
//!
//! It is a binary of its own so that it is optimised and has its names and lines, however Fathom was built or stripped.

mod matrix;
#[allow(unsafe_code)]
mod opencl;

const USAGE: &str = "it takes --fixed, --opencl and --small";

fn main() -> std::io::Result<()> {
    let (mut is_fixed, mut size, mut rounds) = (false, 768, 1);
    for word in std::env::args_os().skip(1) {
        match word.to_str() {
            Some("--fixed") => is_fixed = true,
            Some("--small") => (size, rounds) = (384, 2),
            Some("--opencl") => opencl::write_a_buffer().unwrap_or_else(|why| print!("{why}")),
            _ => return Err(std::io::Error::other(USAGE)),
        }
    }
    std::hint::black_box(matrix::run(is_fixed, size, rounds)?);
    Ok(())
}
