//! Plans a query on `snowflake_time(id)` with the indexes, partitions and statistics of `id`.
//!
//! It works at two points. Before a level's paths are built, `filters` rewrites the conditions on one table, so that
//! pruning and estimates see ranges of IDs. After each table's paths are built, `paths` adds to them for joins and
//! orders. That changes nothing in the query, so the planner keeps every plan that it had.

pub mod calendar;
mod call;
pub mod filters;
mod implied;
pub mod paths;
mod range;
pub mod statistics;
mod stored;
