//! The thread that empties the rings. It does nothing slow, so a large binary being opened costs no samples.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use super::sources::Sources;
use crate::cache::lock;
use crate::engine::{Event, Loss, Sink, UserStack};
use crate::sys;

const CALM_PERIOD_NS: u64 = 25_000_000;
const HURRIED_PERIOD_NS: u64 = 2_000_000;
/// After an exec, read quickly for a while: a short process's command line and files are gone once it is.
const EXEC_HURRY_NS: i64 = 30_000_000;
const CATCH_UP_PATIENCE_NS: i64 = 10_000_000;
/// Samples beyond this are dropped and counted as lost.
const MAX_QUEUED_BYTES: usize = 48 << 20;
/// The recorder is behind once this much waits for it, or a ring was this full.
const BEHIND_BYTES: usize = MAX_QUEUED_BYTES / 4;
const BEHIND_FULLNESS: f64 = 0.4;

type Batch = Vec<(i64, Event)>;

#[derive(Default)]
struct Shared {
    is_hurried: AtomicBool,
    is_ending: AtomicBool,
    queued_bytes: AtomicUsize,
    /// Every event up to this time has been sent.
    settled_ns: AtomicI64,
}

pub struct Drain {
    shared: Arc<Shared>,
    batches: Receiver<Batch>,
    thread: Option<JoinHandle<i64>>,
}

fn size(event: &Event) -> usize {
    match event {
        Event::Switch(..) | Event::Wake { .. } => size_of::<(i64, Event)>(),
        Event::Sample(sample) | Event::Leaving(sample) => {
            512 + if let UserStack::Copied { bytes, .. } = &sample.stack { bytes.len() } else { 0 }
        }
        _ => 0,
    }
}

/// Drops all that takes room in the queue.
fn shed(batch: &mut Batch) -> Loss {
    let mut loss = Loss::default();
    batch.retain(|(_, event)| {
        loss.samples += u64::from(matches!(event, Event::Sample(_)));
        loss.switches += u64::from(matches!(event, Event::Switch(..) | Event::Wake { .. }));
        size(event) == 0
    });
    loss
}

impl Drain {
    pub fn start(sources: Arc<Mutex<Sources>>) -> io::Result<Drain> {
        let (shared, (sender, batches), consumer) = (Arc::<Shared>::default(), channel(), thread::current());
        let thread = thread::Builder::new().name("fathom-drain".into()).spawn({
            let shared = shared.clone();
            move || run(&sources, &shared, &sender, &consumer)
        })?;
        Ok(Drain { shared, batches, thread: Some(thread) })
    }

    /// Hands one waiting batch to `sink`, and returns whether there was one.
    pub fn deliver(&self, sink: &mut dyn Sink) -> bool {
        let batch = self.batches.try_recv().ok();
        let was_waiting = batch.is_some();
        for (time_ns, event) in batch.into_iter().flatten() {
            self.shared.queued_bytes.fetch_sub(size(&event), Relaxed);
            sink.handle(time_ns, event);
        }
        let is_hurried = sink.is_in_a_hurry();
        if !self.shared.is_hurried.swap(is_hurried, Relaxed) && is_hurried {
            self.thread.iter().for_each(|thread| thread.thread().unpark());
        }
        was_waiting
    }

    /// Delivers all that has happened up to now.
    pub fn catch_up(&self, sink: &mut dyn Sink) {
        let asked_ns = sys::now_ns();
        self.thread.iter().for_each(|thread| thread.thread().unpark());
        while self.shared.settled_ns.load(Acquire) < asked_ns && sys::now_ns() - asked_ns < CATCH_UP_PATIENCE_NS {
            thread::sleep(Duration::from_micros(20));
        }
        while self.deliver(sink) {}
    }

    fn stop(&mut self) -> Option<i64> {
        self.shared.is_ending.store(true, Relaxed);
        let thread = self.thread.take()?;
        thread.thread().unpark();
        thread.join().ok()
    }

    /// Delivers all that is left, and returns the CPU time that the thread took.
    pub fn finish(mut self, sink: &mut dyn Sink) -> i64 {
        let cpu_ns = self.stop();
        while self.deliver(sink) {}
        cpu_ns.unwrap_or(0)
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.stop();
    }
}

fn run(sources: &Mutex<Sources>, shared: &Shared, batches: &Sender<Batch>, consumer: &Thread) -> i64 {
    sys::scheduling::wake_promptly();
    let calm_ns = lock(sources).patience_ns().clamp(500_000, CALM_PERIOD_NS);
    let (mut held, mut hurried_until_ns, mut fullness) = (Batch::new(), sys::now_ns() + EXEC_HURRY_NS, 0.0);
    loop {
        let is_ending = shared.is_ending.load(Relaxed);
        // Whatever led up to an event before this moment is in some ring by now, so those can be put in order.
        let settled_ns = sys::now_ns();
        let is_behind = fullness > BEHIND_FULLNESS || shared.queued_bytes.load(Relaxed) > BEHIND_BYTES;
        fullness = lock(sources).drain(&mut held, is_behind);
        held.sort_by_key(|(time_ns, _)| *time_ns);
        let unsettled = held.split_off(held.partition_point(|(time_ns, _)| *time_ns <= settled_ns || is_ending));
        let mut batch = std::mem::replace(&mut held, unsettled);

        if shared.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES {
            let (since_ns, loss) = (batch.first().map_or(settled_ns, |(time_ns, _)| *time_ns), shed(&mut batch));
            batch.extend((loss != Loss::default()).then_some((settled_ns, Event::Lost { loss, since_ns })));
        }
        if fullness > BEHIND_FULLNESS || batch.iter().any(|(_, event)| matches!(event, Event::Exec { .. })) {
            hurried_until_ns = settled_ns + EXEC_HURRY_NS;
        }
        if !batch.is_empty() {
            shared.queued_bytes.fetch_add(batch.iter().map(|(_, event)| size(event)).sum(), Relaxed);
            let _ = batches.send(batch);
            consumer.unpark();
        }
        shared.settled_ns.store(settled_ns, Release);
        if is_ending {
            return sys::thread_cpu_ns();
        }
        let is_hurried = shared.is_hurried.load(Relaxed) || settled_ns < hurried_until_ns;
        thread::park_timeout(Duration::from_nanos(if is_hurried { calm_ns.min(HURRIED_PERIOD_NS) } else { calm_ns }));
    }
}
