//! Stubs keep pointers into the library, and one of them may close it while the others go on.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
