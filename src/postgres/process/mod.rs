//! The server process: its clocks, settings, shared memory, locks, waits and background worker.

pub mod clock;
pub mod connect;
pub mod discard_hook;
pub mod libpq;
pub mod lock;
pub mod server;
pub mod session;
pub mod settings;
pub mod shared_state;
pub mod wait;
pub mod worker;

#[cfg(test)]
mod tests;
