//! Relations, system catalogs and their caches.

pub mod constraint;
pub mod dependency;
pub mod extension;
pub mod invalidation;
pub mod key_store;
pub mod object_access;
mod partition;
pub mod relation;
pub mod scan;
pub mod schema_cache;
pub mod syscache;
#[cfg(test)]
mod tests;
pub mod update;
