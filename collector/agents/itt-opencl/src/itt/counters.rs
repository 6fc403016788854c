//! ITT's counters. The agent keeps each one's level, so that an attach at any time gets levels and not differences.

use std::sync::atomic::Ordering::Relaxed;

use fathom_agent_journal::{Entry, Happening};

use super::clocks;
use crate::objects::{Kind, Object};
use crate::{host, journal};

/// Where a counter keeps its `__itt_metadata_type`.
const TYPE: usize = 2;
const MAX_NAME_BYTES: usize = 1024;

/// `domain: name`. It is kept on the stack, as `malloc` may make system calls.
struct FullName {
    buffer: [u8; MAX_NAME_BYTES],
    length: usize,
}

impl FullName {
    fn read(name: usize, domain: usize) -> FullName {
        let (name, domain) = (host::text(name), host::text(domain));
        let separator: &[u8] = if domain.is_empty() { b"" } else { b": " };
        let mut full = FullName { buffer: [0; MAX_NAME_BYTES], length: 0 };
        for (to, from) in full.buffer.iter_mut().zip(domain.iter().chain(separator).chain(name.iter())) {
            *to = *from;
            full.length += 1;
        }
        full
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

pub extern "C" fn create_typed(name: usize, domain: usize, value_type: u32) -> u64 {
    let counter = Object::named(Kind::Counter, FullName::read(name, domain).bytes());
    counter.fields[TYPE].store(value_type.into(), Relaxed);
    counter.key()
}

pub extern "C" fn create(name: usize, domain: usize) -> u64 {
    create_typed(name, domain, 0)
}

pub extern "C" fn create_in_domain(domain: usize, name: usize, value_type: u32) -> u64 {
    create_typed(name, host::words(domain).map_or(0, |[_flags, name]| name), value_type)
}

/// Takes on a counter of the stub's own.
pub fn adopt(pointer: usize, name: usize, domain: usize, value_type: u32) {
    let (counter, _) = Object::claim(Kind::Adopted, pointer);
    counter.fields[TYPE].store(value_type.into(), Relaxed);
    journal::append(Entry::Name { key: counter.key(), text: FullName::read(name, domain).bytes() });
}

fn change(counter: Option<&Object>, time_ns: i64, new: impl Fn(f64) -> f64) {
    let Some(counter) = counter else { return };
    let updated = counter.value.fetch_update(Relaxed, Relaxed, |bits| Some(new(f64::from_bits(bits)).to_bits()));
    let value = new(f64::from_bits(updated.unwrap_or_default()));
    journal::record_at(time_ns, Happening::Counter { name: counter.key(), value });
}

fn read(value_type: u64, at: usize) -> Option<f64> {
    Some(match value_type {
        2 => i64::from_ne_bytes(host::array(at)?) as f64,
        3 => u32::from_ne_bytes(host::array(at)?).into(),
        4 => i32::from_ne_bytes(host::array(at)?).into(),
        5 => u16::from_ne_bytes(host::array(at)?).into(),
        6 => i16::from_ne_bytes(host::array(at)?).into(),
        7 => f32::from_ne_bytes(host::array(at)?).into(),
        8 => f64::from_ne_bytes(host::array(at)?),
        _ => u64::from_ne_bytes(host::array(at)?) as f64,
    })
}

fn set_at(counter: usize, time_ns: i64, value: usize) {
    let counter = Object::at(counter);
    if let Some(value) = counter.and_then(|counter| read(counter.fields[TYPE].load(Relaxed), value)) {
        change(counter, time_ns, |_| value);
    }
}

pub extern "C" fn set(counter: usize, value: usize) {
    set_at(counter, host::now_ns(), value);
}

pub extern "C" fn set_by_clock(counter: usize, clock: usize, ticks: u64, value: usize) {
    set_at(counter, clocks::time_ns(clock, ticks), value);
}

pub extern "C" fn add<const SIGN: i8>(counter: usize, amount: u64) {
    change(Object::at(counter), host::now_ns(), |level| level + f64::from(SIGN) * amount as f64);
}

pub extern "C" fn step<const SIGN: i8>(counter: usize) {
    add::<SIGN>(counter, 1);
}

/// These have no object of their own, only a domain and a string handle.
pub extern "C" fn add_by_name<const SIGN: i8>(domain: usize, handle: usize, amount: u64) {
    let (counter, is_new) = Object::claim(Kind::Counter, (domain, handle));
    if is_new {
        let (name, domain) =
            (host::words(handle).map_or(0, |[text]| text), host::words(domain).map_or(0, |[_flags, name]| name));
        journal::append(Entry::Name { key: counter.key(), text: FullName::read(name, domain).bytes() });
    }
    add::<SIGN>(counter.key() as usize, amount);
}

pub extern "C" fn step_by_name<const SIGN: i8>(domain: usize, handle: usize) {
    add_by_name::<SIGN>(domain, handle, 1);
}
