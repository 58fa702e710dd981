//! The model on a real server.

pub mod counters;
pub mod generator;
pub mod keys;
mod lease;
pub mod settings;
pub mod tickets;
pub mod uuids;

use crate::postgres::catalog::invalidation;
use crate::postgres::process::discard_hook;

/// Shared memory is attached on first use, not here, so the library works whether or not it is preloaded.
#[pgrx::pg_guard]
pub extern "C-unwind" fn _PG_init() {
    settings::define_settings();
    lease::register_static_worker();
    invalidation::register();
    counters::register();
    discard_hook::install(generator::reset_last_id);
}
