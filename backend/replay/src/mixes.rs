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

#[derive(Default)]
struct Mix {
    stacks: Vec<u32>,
    /// The mix that stands in for it if it has no samples.
    fallback: Option<u32>,
}

#[derive(Default)]
pub struct Mixes {
    all: Vec<Mix>,
    /// The pools of the current thread.
    open: FxHashMap<Class, u32>,
    /// The samples of each class in all threads.
    of_all_threads: FxHashMap<Class, u32>,
}

fn push(all: &mut Vec<Mix>, fallback: Option<u32>) -> u32 {
    all.push(Mix { stacks: Vec::new(), fallback });
    all.len() as u32 - 1
}

impl Mixes {
    pub fn begin_thread(&mut self) {
        self.open.clear();
    }

    /// Adds the current thread's next stretch, and returns its mix.
    pub fn add(&mut self, class: Class, samples: &[Sample]) -> u32 {
        let stacks = samples.iter().map(|sample| sample.stack);
        if samples.len() >= OWN_SAMPLES {
            self.all.push(Mix { stacks: stacks.collect(), fallback: None });
            return self.all.len() as u32 - 1;
        }
        let common = *self.of_all_threads.entry(class).or_insert_with(|| push(&mut self.all, None));
        let pool = self.open.entry(class).or_insert_with(|| push(&mut self.all, Some(common)));
        if self.all[*pool as usize].stacks.len() >= POOLED_SAMPLES {
            *pool = push(&mut self.all, Some(*pool));
        }
        self.all[common as usize].stacks.extend(stacks.clone());
        self.all[*pool as usize].stacks.extend(stacks);
        *pool
    }

    /// For each mix, the mean of `value` over its stacks, or `unsampled` if nothing is known of it.
    pub fn means(&self, unsampled: f64, value: impl Fn(u32) -> f64) -> Vec<f64> {
        let mut means: Vec<f64> = Vec::with_capacity(self.all.len());
        for Mix { stacks, fallback } in &self.all {
            means.push(match (stacks.len(), fallback) {
                (0, Some(earlier)) => means[*earlier as usize],
                (0, None) => unsampled,
                (count, _) => stacks.iter().map(|&stack| value(stack)).sum::<f64>() / count as f64,
            });
        }
        means
    }
}
