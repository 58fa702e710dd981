//! Rejects a query that would read a wrong time from an ID: one in another layout, or one from a legacy key.
//!
//! The guards run on each query level after constant folding, so SQL functions are inlined and views are merged. Stored
//! expressions (indexes, generated columns, constraints, partition keys) are planned without a query, and are never
//! guarded, so that every dump restores.

pub mod assumption;
mod checks;
mod context;
mod decoders;
pub mod folded_bounds;
mod key_filter;
mod layout;
mod legacy;
mod monotonic;
pub mod walker;
