//! pg_snowflake: trend-increasing 64-bit IDs for PostgreSQL that never repeat.
//!
//! Each layer imports only those listed before it:
//!
//! - [`model`]: the algorithms, in plain Rust.
//! - [`postgres`]: PostgreSQL behind safe types. All `unsafe` code is here.
//! - [`runtime`]: the model on a real server: generators, tickets, the lease worker, settings and keys.
//! - [`planner`]: layout guards, and the rewrite of queries by time.
//! - [`ddl`]: the operations that alter users' tables, and the checks of users' own DDL.
//! - [`api`]: the functions that `sql/` declares.

mod api;
mod ddl;
mod model;
mod planner;
mod postgres;
mod runtime;

pgrx::pg_module_magic!(name, version);

#[cfg(test)]
use postgres::pg_test;
