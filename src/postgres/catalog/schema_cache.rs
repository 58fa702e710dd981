//! A backend's cache of catalog lookups, which any change to a relation, a type or a function invalidates.

use std::collections::BTreeMap;

use super::invalidation;
use crate::postgres::backend_local::BackendLocal;

/// A key can come from a function's argument, so the cache is cleared when it reaches this size.
pub(super) const MAX_ENTRY_COUNT: usize = 16_384;

pub struct SchemaCache<K, V> {
    version: BackendLocal<u64>,
    entries: BackendLocal<BTreeMap<K, V>>,
}

impl<K: Ord, V: Clone> SchemaCache<K, V> {
    pub const fn new() -> Self {
        Self { version: BackendLocal::new(0), entries: BackendLocal::new(BTreeMap::new()) }
    }

    pub fn get_or_compute(&self, key: K, compute: impl FnOnce() -> V) -> V {
        let version = invalidation::get_schema_version();
        if self.version.replace(version) != version || self.entries.with(|it| it.len()) >= MAX_ENTRY_COUNT {
            self.entries.take();
        }
        self.entries.with(|entries| entries.get(&key).cloned()).unwrap_or_else(|| {
            // An invalidation during `compute` changes the version, so the next call discards this entry.
            let value = compute();
            self.entries.with(|entries| entries.insert(key, value.clone()));
            value
        })
    }
}
