//! Planner support functions and hooks.

pub mod between;
pub mod column;
mod comparison;
pub mod copy;
pub mod functions;
pub mod guard;
pub mod hooks;
mod join_tree;
pub mod lower_bound;
mod scope;
pub mod ticket_range;
pub mod time;
