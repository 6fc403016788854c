//! Thread-local storage that is safe to use inside `malloc`.

/// glibc keeps this many keys in a thread's descriptor. Setting a later one allocates.
const INLINE_KEYS: libc::pthread_key_t = 32;

/// A word for each thread. Rust's own thread-locals may call `malloc` when a library has been loaded.
#[derive(Clone, Copy, Debug)]
pub struct ThreadLocalWord(libc::pthread_key_t);

impl ThreadLocalWord {
    pub fn new() -> Option<ThreadLocalWord> {
        let mut key = 0;
        // SAFETY: the call writes one key.
        let is_created = unsafe { libc::pthread_key_create(&mut key, None) } == 0;
        if is_created && key < INLINE_KEYS { Some(ThreadLocalWord(key)) } else { None }
    }

    /// 0 until it is set.
    #[inline]
    pub fn get(self) -> usize {
        // SAFETY: the key is never deleted.
        unsafe { libc::pthread_getspecific(self.0) as usize }
    }

    #[inline]
    pub fn set(self, word: usize) {
        // SAFETY: the key is never deleted, and has no destructor that would take the word for a pointer.
        unsafe { libc::pthread_setspecific(self.0, word as *const libc::c_void) };
    }
}
