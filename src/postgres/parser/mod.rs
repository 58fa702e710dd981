//! PostgreSQL's SQL parser and PL/pgSQL compiler, for analyzing code without running it.

pub mod analyze;
pub mod constants;
mod markers;
pub mod plpgsql;
pub mod routine;
pub mod types;
