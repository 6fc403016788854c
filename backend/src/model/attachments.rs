//! Data that the layers above derive from a run and keep for as long as the run is open, one value of each type.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

pub trait Attachment: Any + Send + Sync {
    /// The memory that it holds, in rows of about 16 bytes.
    fn size_in_rows(&self) -> u64;
}

#[derive(Default)]
pub struct Attachments(Mutex<Vec<Arc<dyn Attachment>>>);

impl Attachments {
    pub fn get_or_default<T: Attachment + Default>(&self) -> Arc<T> {
        let mut attachments = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for attachment in attachments.iter() {
            let attachment: Arc<dyn Any + Send + Sync> = attachment.clone();
            if let Ok(wanted) = attachment.downcast() {
                return wanted;
            }
        }
        let created = Arc::new(T::default());
        attachments.push(created.clone());
        created
    }

    pub(super) fn size_in_rows(&self) -> u64 {
        let attachments = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        attachments.iter().map(|attachment| attachment.size_in_rows()).sum()
    }
}
