//! Waits once on each of parking_lot's locks and Rust's own, for as long as the main thread sleeps.

use std::sync::{Barrier, Condvar, Mutex, RwLock};
use std::time::Duration;

static PARKED_MUTEX: parking_lot::Mutex<bool> = parking_lot::Mutex::new(false);
static PARKED_RWLOCK: parking_lot::RwLock<bool> = parking_lot::RwLock::new(false);
static STD_MUTEX: Mutex<bool> = Mutex::new(false);
static STD_RWLOCK: RwLock<bool> = RwLock::new(false);
static STD_CONDVAR: Condvar = Condvar::new();
static STD_BARRIER: Barrier = Barrier::new(2);

fn main() {
    let is_told = Mutex::new(false);
    std::thread::scope(|scope| {
        let held = (PARKED_MUTEX.lock(), PARKED_RWLOCK.write(), STD_MUTEX.lock(), STD_RWLOCK.write());
        scope.spawn(|| *PARKED_MUTEX.lock());
        scope.spawn(|| *PARKED_RWLOCK.read());
        scope.spawn(|| STD_MUTEX.lock().is_ok());
        scope.spawn(|| STD_RWLOCK.read().is_ok());
        scope.spawn(|| is_told.lock().is_ok_and(|guard| STD_CONDVAR.wait_while(guard, |is_told| !*is_told).is_ok()));
        scope.spawn(|| STD_BARRIER.wait().is_leader());
        std::thread::sleep(Duration::from_millis(500));
        drop(held);
        is_told.lock().into_iter().for_each(|mut is_told| *is_told = true);
        STD_CONDVAR.notify_all();
        STD_BARRIER.wait();
    });
}
