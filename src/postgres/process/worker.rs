//! A background worker: its entry point, its main loop's calls, and the latch by which backends wake it.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use pgrx::bgworkers::{BackgroundWorker, SignalWakeFlags};
use pgrx::pg_sys::{self, GucContext::PGC_SIGHUP};

use crate::postgres::backend_local::BackendLocal;

/// Exports `$main`, a `fn() -> Result<()>`, as the entry point `$symbol` of a background worker.
macro_rules! export_worker {
    ($symbol:ident, $main:expr) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $symbol(_: pgrx::pg_sys::Datum) {
            // SAFETY: this frame holds nothing to drop.
            unsafe { $crate::postgres::call::run_hook($main) }
        }
    };
}
pub(crate) use export_worker;

pub fn is_preloading() -> bool {
    // SAFETY: reads a variable of this process.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress }
}

pub fn initialize_process() {
    BackgroundWorker::attach_signal_handlers(SignalWakeFlags::SIGHUP | SignalWakeFlags::SIGTERM);
    // It opens no database, but this call makes it visible in pg_stat_activity.
    BackgroundWorker::connect_worker_to_spi(None, None);
}

/// The latch of the one process that acts as the worker, or null. A latch is in the main shared memory, at the same
/// address in all processes.
#[repr(transparent)]
pub struct WorkerLatch(AtomicPtr<pg_sys::Latch>);

/// This process is the worker until it drops this, or exits.
pub struct Registration(&'static WorkerLatch);

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: reads a variable of this process.
        _ = self.0.0.compare_exchange(unsafe { pg_sys::MyLatch }, ptr::null_mut(), SeqCst, SeqCst);
    }
}

impl WorkerLatch {
    /// Returns `None` if another process is the worker.
    pub fn register(&'static self) -> Option<Registration> {
        static HAS_EXIT_CALLBACK: BackendLocal<bool> = BackendLocal::new(false);
        unsafe extern "C-unwind" fn unregister(_: i32, latch: pg_sys::Datum) {
            // SAFETY: `register` passed this pointer, and segments are detached after these callbacks.
            drop(Registration(unsafe { &*latch.cast_mut_ptr::<WorkerLatch>() }));
        }
        // SAFETY: a process that is attached to shared memory has its latch there.
        unsafe {
            if !HAS_EXIT_CALLBACK.replace(true) {
                pg_sys::before_shmem_exit(Some(unregister), ptr::from_ref(self).into());
            }
            self.0
                .compare_exchange(ptr::null_mut(), pg_sys::MyLatch, SeqCst, SeqCst)
                .ok()
                .map(|_| Registration(self))
        }
    }

    pub fn is_registered(&self) -> bool {
        !self.0.load(SeqCst).is_null()
    }

    pub fn wake(&self) {
        let latch = self.0.load(SeqCst);
        if !latch.is_null() {
            // SAFETY: a latch outlives its process, and setting one that another process has reused is harmless.
            unsafe { pg_sys::SetLatch(latch) }
        }
    }
}

/// Reloads the configuration if the worker has received `SIGHUP`, and returns whether it had.
pub fn reload_if_signaled() -> bool {
    // SAFETY: `sighup_received` panics outside a background worker, and the worker runs no transaction.
    BackgroundWorker::sighup_received().then(|| unsafe { pg_sys::ProcessConfigFile(PGC_SIGHUP) }).is_some()
}
