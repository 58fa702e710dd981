//! A simulation of PostgreSQL's barrier, and of the clock tick that makes cached ranges stale.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use super::scheduler::yield_randomly;

#[derive(Default)]
pub struct Barrier {
    tick: AtomicU64,
    /// For each backend, the tick at its last check for interrupts.
    backends: Mutex<Vec<Weak<AtomicU64>>>,
}

impl Barrier {
    pub fn read_tick(&self) -> u64 {
        self.tick.load(Relaxed)
    }

    /// Makes later barriers wait until the returned value reaches their tick, or is dropped.
    pub fn register_backend(&self) -> Arc<AtomicU64> {
        let backend = Arc::new(AtomicU64::new(self.read_tick()));
        self.backends.lock().unwrap().push(Arc::downgrade(&backend));
        backend
    }

    pub fn wait_for_backends(&self) {
        let tick = self.tick.fetch_add(1, Relaxed) + 1;
        let is_behind =
            |backend: &Weak<AtomicU64>| backend.upgrade().is_some_and(|it| it.load(Relaxed) < tick);
        while self.backends.lock().unwrap().iter().any(is_behind) {
            yield_randomly();
        }
    }
}
