//! A method, and a function that is inlined into its caller.

unsafe extern "C" {
    fn clock_gettime(clock: i32, time: &mut [i64; 2]) -> i32;
}

fn thread_ns() -> i64 {
    const CLOCK_THREAD_CPUTIME_ID: i32 = 3;
    let mut time = [0; 2];
    // SAFETY: the call writes one timespec, which is two 64-bit words.
    unsafe { clock_gettime(CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time[0] * 1_000_000_000 + time[1]
}

macro_rules! spend {
    ($name:literal, $ms:literal) => {
        let began = thread_ns();
        while thread_ns() - began < $ms * 1_000_000 {
            (0..150_000u64).fold(1u64, |value, step| std::hint::black_box(value.wrapping_mul(3) ^ step));
        }
        println!("spent {} {}", $name, thread_ns() - began);
    };
}

struct Parser;

impl Parser {
    #[inline(never)]
    fn parse(&self) {
        spend!("shares_rust::Parser::parse", 250);
    }
}

#[inline(always)]
fn emit() {
    spend!("shares_rust::emit", 150);
}

fn main() {
    Parser.parse();
    emit();
}
