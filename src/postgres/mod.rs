//! PostgreSQL behind safe types. All `unsafe` code is in this layer.
//!
//! Two facts hold throughout. A backend has one thread. And pgrx turns an error raised inside a `pg_sys` call into a
//! panic, at the cost of a `sigsetjmp`, so the few calls that are made for each value are declared in [`unguarded`].

#![allow(unsafe_code)]

pub mod backend_local;
pub mod calendar;
pub mod call;
pub mod catalog;
pub mod citus;
pub mod encoding;
pub mod node;
pub mod parser;
pub mod process;
pub mod sequence;
pub mod transaction;
pub mod unguarded;

#[cfg(test)]
pub mod pg_test;
