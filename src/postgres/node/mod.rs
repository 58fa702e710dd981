//! The planner's data structures and hooks. Accessors that return a field have PostgreSQL's name for it.

pub mod append;
mod build;
pub mod copy;
mod expression;
pub mod function;
pub mod hooks;
pub mod index_paths;
mod node_ref;
pub mod ordered_paths;
mod query;
pub mod relation;
pub mod statistics;
pub mod stored;
pub mod support;
pub mod table;
pub mod window_callback;

pub use build::{Strategy, list_types};
pub use expression::Slot;
pub use node_ref::{Arena, NodeList, NodeRef, View};
pub use query::QueryLevel;
