//! Storage for each thread that is safe to use inside `malloc`.

/// Setting a later key than this allocates.
const FIRST_KEYS: libc::pthread_key_t = 32;

/// A word for each thread. Rust's own thread-locals may call `malloc` when a library has been loaded.
#[derive(Clone, Copy, Debug)]
pub struct ThreadWord(libc::pthread_key_t);

impl ThreadWord {
    pub fn new() -> Option<ThreadWord> {
        let mut key = 0;
        // SAFETY: the call writes one key.
        (unsafe { libc::pthread_key_create(&mut key, None) } == 0 && key < FIRST_KEYS).then_some(ThreadWord(key))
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
