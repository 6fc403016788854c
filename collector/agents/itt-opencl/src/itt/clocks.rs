//! ITT's clock domains, with which a client stamps events by a clock of its own.

use std::sync::atomic::Ordering::Relaxed;

use crate::host;
use crate::objects::{Kind, Object};

/// Fills in the clock's ticks a second, and its ticks now.
type Describe = extern "C" fn(&mut [u64; 2], usize);

const FREQUENCY: usize = 0;
const BASE_TICKS: usize = 1;

pub extern "C" fn create(describe: Option<Describe>, data: usize) -> u64 {
    let Some(describe) = describe else { return 0 };
    let ((clock, _), mut facts) = (Object::claim(Kind::Clock, (describe as usize, data)), [0; 2]);
    describe(&mut facts, data);
    clock.fields[FREQUENCY].store(facts[FREQUENCY], Relaxed);
    clock.fields[BASE_TICKS].store(facts[BASE_TICKS], Relaxed);
    clock.value.store(host::now_ns() as u64, Relaxed);
    clock.key()
}

pub extern "C" fn timestamp() -> i64 {
    host::now_ns()
}

/// Without a clock domain, ticks are those of `timestamp`. A time that cannot be right is taken as now.
pub fn time_ns(clock: usize, ticks: u64) -> i64 {
    let converted = Object::at(clock).map_or(Some(ticks as i64), |clock| {
        let since = i128::from(ticks.wrapping_sub(clock.fields[BASE_TICKS].load(Relaxed)) as i64);
        let since_ns = (since * 1_000_000_000).checked_div(clock.fields[FREQUENCY].load(Relaxed).into())?;
        (clock.value.load(Relaxed) as i64).checked_add(since_ns.try_into().ok()?)
    });
    let now_ns = host::now_ns();
    converted.filter(|&time_ns| (1..=now_ns).contains(&time_ns)).unwrap_or(now_ns)
}
