//! The algorithms, in plain Rust. They access a server only through traits, such as
//! [`generator::environment::Environment`], so the simulation tests run the production code.

#![forbid(unsafe_code)]

pub mod backdate;
pub mod c_option;
pub mod counter;
pub mod ddl_error;
pub mod encoding;
pub mod error;
pub mod generator;
pub mod graph;
pub mod layout;
pub mod lease;
pub mod lease_error;
pub mod limits;
pub mod preimage;
pub mod progress;
pub mod tickets;
pub mod time;

#[cfg(test)]
mod tests;
