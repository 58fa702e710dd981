//! The operations that alter users' tables, and the checks of users' own DDL.
//!
//! Each operation is a plan and its execution, which [`driver`] runs under locks. The order of the steps is here. The
//! catalog queries and the text of the DDL are in `sql/adopt`, `sql/partition` and `sql/type_change`.

pub mod adopt;
pub mod concurrent;
pub mod default_change;
pub mod driver;
pub mod expire;
pub mod extension_drop;
mod flow;
mod locks;
pub mod max_value;
pub mod object_hook;
pub mod partition;
pub mod revert;
pub mod serial;
mod sql;
mod type_change;
