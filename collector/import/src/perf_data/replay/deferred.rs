//! Holds the samples whose user call chain is deferred: the kernel records that when the thread returns to user mode.

use fathom_core::Tid;
use rustc_hash::FxHashMap;

use super::TimedSample;

/// Beyond either of these, samples stop waiting for their chains.
const MAX_SAMPLES_PER_THREAD: usize = 1000;
const MAX_THREADS: usize = 1000;

#[derive(Default)]
pub struct DeferredSamples {
    by_thread: FxHashMap<Tid, Vec<TimedSample>>,
}

impl DeferredSamples {
    /// Holds a sample until its chain comes. Returns the samples that can wait no longer, which is usually none.
    pub fn push(&mut self, sample: TimedSample) -> Vec<TimedSample> {
        let tid = sample.task.tid;
        let waiting = self.by_thread.entry(tid).or_default();
        waiting.push(sample);
        if waiting.len() > MAX_SAMPLES_PER_THREAD || self.by_thread.len() > MAX_THREADS {
            return self.take(tid);
        }
        Vec::new()
    }

    /// Takes out all of a thread's samples, and gives `user_chain` to those that have its cookie.
    pub fn complete(&mut self, tid: Tid, cookie: u64, user_chain: &[u64]) -> Vec<TimedSample> {
        let mut samples = self.take(tid);
        for timed in &mut samples {
            let chain = &mut timed.sample.chain;
            if chain.deferred_cookie == Some(cookie) {
                chain.user = user_chain.to_vec();
                chain.deferred_cookie = None;
            }
        }
        samples
    }

    pub fn take(&mut self, tid: Tid) -> Vec<TimedSample> {
        self.by_thread.remove(&tid).unwrap_or_default()
    }

    pub fn take_all(&mut self) -> Vec<TimedSample> {
        self.by_thread.drain().flat_map(|(_, samples)| samples).collect()
    }
}
