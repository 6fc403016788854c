//! The thread that empties the ring buffers, puts the events in order, and queues them in batches.
//!
//! It does nothing slow, so no sample is lost while the consumer opens a large binary.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use fathom_core::{Event, EventSink, LostRecords, MonotonicNs, UserStack};

use super::config::SAMPLE_OVERHEAD_BYTES;
use super::decoder::TimedEvent;
use super::event_set::EventSet;
use crate::engine::lock;
use crate::{clock, scheduling};

/// The bounds of the usual time between two reads, which follows from how fast the rings fill.
const MIN_PERIOD_NS: u64 = 500_000;
const MAX_PERIOD_NS: u64 = 25_000_000;
/// The longest time between two reads while events are needed promptly.
const LOW_LATENCY_PERIOD_NS: u64 = 2_000_000;
/// How long reads are frequent after an exec: a short process's command line and files are gone as soon as it is.
const LOW_LATENCY_SPELL_NS: i64 = 30_000_000;
const CATCH_UP_TIMEOUT_NS: i64 = 10_000_000;
const CATCH_UP_SLEEP: Duration = Duration::from_micros(20);
/// Samples and switches beyond this are dropped, and counted as lost.
const MAX_QUEUED_BYTES: usize = 48 << 20;
/// The consumer is behind once this much is queued, or a ring was this full.
const BEHIND_BYTES: usize = MAX_QUEUED_BYTES / 4;
const BEHIND_FULLNESS: f64 = 0.4;

type Batch = Vec<TimedEvent>;

#[derive(Default)]
struct SharedState {
    needs_low_latency: AtomicBool,
    is_ending: AtomicBool,
    queued_bytes: AtomicUsize,
    /// Every event up to this monotonic time has been queued.
    complete_until_ns: AtomicI64,
}

/// The consumer's handle on the thread.
pub struct RingReader {
    shared: Arc<SharedState>,
    batches: Receiver<Batch>,
    /// The reading thread, which returns its CPU time.
    thread: Option<JoinHandle<i64>>,
}

impl RingReader {
    /// Starts the thread. The calling one is the consumer, and is unparked for each batch.
    pub fn start(events: Arc<Mutex<EventSet>>) -> io::Result<RingReader> {
        let shared = Arc::<SharedState>::default();
        let (sender, batches) = channel();
        let worker = ReaderThread { events, shared: shared.clone(), batches: sender, consumer: thread::current() };
        let thread = thread::Builder::new().name("fathom-drain".into()).spawn(move || worker.run())?;
        Ok(RingReader { shared, batches, thread: Some(thread) })
    }

    /// Hands one waiting batch to `sink`, and returns whether there was one.
    pub fn deliver_batch(&self, sink: &mut dyn EventSink) -> bool {
        let batch = self.batches.try_recv().ok();
        let was_waiting = batch.is_some();
        for TimedEvent { time, event } in batch.unwrap_or_default() {
            self.shared.queued_bytes.fetch_sub(queued_size(&event), Relaxed);
            sink.handle(time, event);
        }
        let needs_low_latency = sink.needs_low_latency();
        let needed_low_latency = self.shared.needs_low_latency.swap(needs_low_latency, Relaxed);
        if needs_low_latency && !needed_low_latency {
            self.wake();
        }
        was_waiting
    }

    /// Delivers all that has happened up to now.
    pub fn catch_up(&self, sink: &mut dyn EventSink) {
        let began = clock::now();
        self.wake();
        while MonotonicNs(self.shared.complete_until_ns.load(Acquire)) < began
            && clock::now() - began < CATCH_UP_TIMEOUT_NS
        {
            thread::sleep(CATCH_UP_SLEEP);
        }
        while self.deliver_batch(sink) {}
    }

    /// Delivers all that is left, and returns the CPU time that the thread has used.
    pub fn finish(mut self, sink: &mut dyn EventSink) -> i64 {
        let cpu_ns = self.join();
        while self.deliver_batch(sink) {}
        cpu_ns.unwrap_or(0)
    }

    fn wake(&self) {
        if let Some(handle) = &self.thread {
            handle.thread().unpark();
        }
    }

    fn join(&mut self) -> Option<i64> {
        self.shared.is_ending.store(true, Relaxed);
        self.wake();
        self.thread.take()?.join().ok()
    }
}

impl Drop for RingReader {
    fn drop(&mut self) {
        self.join();
    }
}

struct ReaderThread {
    events: Arc<Mutex<EventSet>>,
    shared: Arc<SharedState>,
    batches: Sender<Batch>,
    consumer: Thread,
}

impl ReaderThread {
    /// Reads the rings until the recording ends, and returns the thread's CPU time.
    fn run(self) -> i64 {
        scheduling::wake_promptly();
        let usual_period_ns = lock(&self.events).max_read_period_ns().clamp(MIN_PERIOD_NS, MAX_PERIOD_NS);
        let mut low_latency_until = clock::now() + LOW_LATENCY_SPELL_NS;
        let mut pending = Batch::new();
        let mut fullness = 0.0;
        loop {
            let is_ending = self.shared.is_ending.load(Relaxed);
            // Whatever led up to an event before this moment is in some ring by now, so those can be put in order.
            let cutoff = clock::now();
            let is_behind = fullness > BEHIND_FULLNESS || self.shared.queued_bytes.load(Relaxed) > BEHIND_BYTES;
            fullness = lock(&self.events).drain(&mut pending, is_behind);

            let mut batch = take_until(&mut pending, if is_ending { MonotonicNs::MAX } else { cutoff });
            if self.shared.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES {
                shed_load(&mut batch, cutoff);
            }
            if fullness > BEHIND_FULLNESS || batch.iter().any(|timed| matches!(timed.event, Event::Exec { .. })) {
                low_latency_until = cutoff + LOW_LATENCY_SPELL_NS;
            }
            self.send(batch);
            self.shared.complete_until_ns.store(cutoff.0, Release);
            if is_ending {
                return clock::thread_cpu_ns();
            }
            let is_urgent = self.shared.needs_low_latency.load(Relaxed) || cutoff < low_latency_until;
            let period_ns = if is_urgent { usual_period_ns.min(LOW_LATENCY_PERIOD_NS) } else { usual_period_ns };
            thread::park_timeout(Duration::from_nanos(period_ns));
        }
    }

    fn send(&self, batch: Batch) {
        if batch.is_empty() {
            return;
        }
        let bytes = batch.iter().map(|timed| queued_size(&timed.event)).sum();
        self.shared.queued_bytes.fetch_add(bytes, Relaxed);
        let _ = self.batches.send(batch);
        self.consumer.unpark();
    }
}

/// Removes the events up to `cutoff`, and returns them in order. The sort is stable.
pub(super) fn take_until(pending: &mut Batch, cutoff: MonotonicNs) -> Batch {
    pending.sort_by_key(|timed| timed.time);
    let later = pending.split_off(pending.partition_point(|timed| timed.time <= cutoff));
    std::mem::replace(pending, later)
}

/// About how much memory an event takes in the queue. It is 0 for the rare kinds, which are never dropped.
fn queued_size(event: &Event) -> usize {
    match event {
        Event::Switch(..) | Event::Wake { .. } => size_of::<TimedEvent>(),
        Event::Sample(sample) | Event::SwitchOutSample(sample) => match &sample.stack {
            UserStack::Copied { bytes, .. } => SAMPLE_OVERHEAD_BYTES + bytes.len(),
            _ => SAMPLE_OVERHEAD_BYTES,
        },
        _ => 0,
    }
}

/// Replaces the samples and switches of a batch with one `Event::Lost`.
fn shed_load(batch: &mut Batch, cutoff: MonotonicNs) {
    let since = batch.first().map_or(cutoff, |timed| timed.time);
    let mut lost = LostRecords::default();
    for timed in batch.iter() {
        match timed.event {
            Event::Sample(_) => lost.samples += 1,
            Event::Switch(..) | Event::Wake { .. } => lost.switches += 1,
            _ => {}
        }
    }
    batch.retain(|timed| queued_size(&timed.event) == 0);
    if lost != LostRecords::default() {
        batch.push(TimedEvent { time: cutoff, event: Event::Lost { lost, since } });
    }
}
