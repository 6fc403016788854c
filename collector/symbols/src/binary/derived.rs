//! Values that other crates work out from a binary, kept by their type.

use std::any::Any;
use std::sync::{Arc, Mutex};

use crate::lock;

type AnyValue = Arc<dyn Any + Send + Sync>;

#[derive(Debug, Default)]
pub struct DerivedValues(Mutex<Vec<AnyValue>>);

impl DerivedValues {
    /// The value of type `T`, computed at first need. `compute` runs without the lock, so it may derive other values.
    /// If two threads race, the first result is kept.
    pub fn get_or_compute<T: Send + Sync + 'static>(&self, compute: impl FnOnce() -> T) -> Arc<T> {
        if let Some(known) = find(&lock(&self.0)) {
            return known;
        }
        let computed = Arc::new(compute());
        let mut values = lock(&self.0);
        if let Some(known) = find(&values) {
            return known;
        }
        values.push(computed.clone());
        computed
    }
}

fn find<T: Send + Sync + 'static>(values: &[AnyValue]) -> Option<Arc<T>> {
    values.iter().find(|value| value.is::<T>())?.clone().downcast().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_is_computed_once_and_may_use_another() {
        let values = DerivedValues::default();
        assert_eq!(*values.get_or_compute(|| u64::from(*values.get_or_compute(|| 7u8)) + 1), 8);
        assert_eq!(*values.get_or_compute(|| 0u8), 7);
        assert_eq!(*values.get_or_compute(|| 0u64), 8);
    }
}
