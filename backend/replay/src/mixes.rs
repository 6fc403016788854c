//! Which stacks each stretch of work is made of.
//!
//! A stretch with a few samples has its own. Most are shorter than the sampling interval, and share the samples of the
//! similar stretches around them.

use rustc_hash::FxHashMap;

use crate::recording::Sample;

/// The samples that a stretch needs to go by its own.
pub const OWN_SAMPLES: usize = 4;
/// Similar stretches are pooled until they have this many. Fewer would add noise, and more would blur phases.
const POOLED_SAMPLES: usize = 64;

/// What makes stretches similar: what they begin and end with, and their length to within a factor of four.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class {
    pub after: u64,
    pub before: u64,
    pub length: u32,
}

struct Mix {
    stacks: Vec<u32>,
    /// Earlier mixes. If it has no samples, the first of them that has any stands in for it.
    fallbacks: Option<[u32; 2]>,
}

#[derive(Default)]
pub struct Mixes {
    all: Vec<Mix>,
    /// All samples of the current thread. The timer never fires in the first microseconds after a switch, so some
    /// classes have none of their own.
    of_thread: u32,
    /// The pools of the current thread.
    open: FxHashMap<Class, u32>,
    /// The samples of each class in all threads.
    of_all_threads: FxHashMap<Class, u32>,
}

fn push(all: &mut Vec<Mix>, samples: &[Sample], fallbacks: Option<[u32; 2]>) -> u32 {
    all.push(Mix { stacks: samples.iter().map(|sample| sample.stack).collect(), fallbacks });
    all.len() as u32 - 1
}

impl Mixes {
    pub fn begin_thread(&mut self, samples: &[Sample]) {
        self.open.clear();
        self.of_thread = push(&mut self.all, samples, None);
    }

    /// Adds the current thread's next stretch, and returns its mix.
    pub fn add(&mut self, class: Class, samples: &[Sample]) -> u32 {
        let Mixes { all, of_thread, open, of_all_threads } = self;
        if samples.len() >= OWN_SAMPLES {
            return push(all, samples, None);
        }
        let common = *of_all_threads.entry(class).or_insert_with(|| push(all, &[], None));
        let pool = open.entry(class).or_insert_with(|| push(all, &[], Some([common, *of_thread])));
        if all[*pool as usize].stacks.len() >= POOLED_SAMPLES {
            *pool = push(all, &[], Some([*pool, *of_thread]));
        }
        for mix in [common, *pool] {
            all[mix as usize].stacks.extend(samples.iter().map(|sample| sample.stack));
        }
        *pool
    }

    /// For each mix, the mean of `value` over its stacks, or `unsampled` if nothing is known of it.
    pub fn means(&self, unsampled: f64, value: impl Fn(u32) -> f64) -> Vec<f64> {
        let mut means: Vec<f64> = Vec::with_capacity(self.all.len());
        for Mix { stacks, fallbacks } in &self.all {
            means.push(if stacks.is_empty() {
                let sampled = fallbacks.iter().flatten().find(|&&mix| !self.all[mix as usize].stacks.is_empty());
                sampled.map_or(unsampled, |&mix| means[mix as usize])
            } else {
                stacks.iter().map(|&stack| value(stack)).sum::<f64>() / stacks.len() as f64
            });
        }
        means
    }
}
