//! Statics that belong to one backend.

use std::cell::Cell;
use std::ops::Deref;

/// A `Cell` in a static. `thread_local!` would cost a call to `__tls_get_addr` at each use.
pub struct BackendLocal<T>(Cell<T>);

// SAFETY: PostgreSQL calls an extension only from the backend's one thread, and this crate starts no other.
unsafe impl<T> Sync for BackendLocal<T> {}

impl<T> BackendLocal<T> {
    pub const fn new(value: T) -> Self {
        Self(Cell::new(value))
    }
}

impl<T: Default> BackendLocal<T> {
    /// The cell holds the default value while `access` runs, and keeps it if `access` panics.
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.take();
        let result = access(&mut value);
        self.set(value);
        result
    }
}

impl<T> Deref for BackendLocal<T> {
    type Target = Cell<T>;

    #[inline(always)]
    fn deref(&self) -> &Cell<T> {
        &self.0
    }
}
