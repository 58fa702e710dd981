//! The functions that `sql/` declares, one file a topic.

mod backdate;
mod columns;
mod copy;
mod counters;
mod ddl;
mod decode;
mod event_triggers;
mod generate;
mod guards;
mod health;
mod layout;
mod leases;
mod public;
mod releases;
mod search;
mod tickets;
mod uuids;

#[cfg(feature = "bench")]
mod bench;
#[cfg(any(test, feature = "pg_test"))]
mod tests;

// The install script, which `build.rs` generates from `sql/manifest`.
include!(concat!(env!("OUT_DIR"), "/install_script.rs"));
