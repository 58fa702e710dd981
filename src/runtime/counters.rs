//! Keeps `snowflake_incr` linear when a transaction increments one counter many times.
//!
//! Each update leaves a row version that cannot be pruned before the commit. An upsert visits all of them, to find the
//! row and again to check that its key is unique. So from the second increment on, the row is updated by its cached
//! TID, with no such check: its key has not changed, and no other transaction can modify it.
//!
//! That bypasses the executor. It is done only on a table as `sql/install/tables.sql` defines it, which has no trigger,
//! policy or constraint to run, and for a role with the privileges that the upsert needs.

use std::collections::HashMap;
use std::hash::BuildHasher;

use arrayvec::ArrayVec;
use pgrx::pg_sys::{self, INT8OID, ItemPointerData, SubTransactionId, TEXTOID};

use crate::postgres::backend_local::BackendLocal;
use crate::postgres::call::datum::Text;
use crate::postgres::catalog::scan::{Key, Snapshot, Tuple};
use crate::postgres::catalog::update::PlainTable;
use crate::postgres::catalog::{extension, invalidation};
use crate::postgres::sequence;

/// The cache is cleared when it has this many counters, which take about 4 MB. A counter that is still in use then
/// costs one upsert and one index scan.
const MAX_COUNTER_COUNT: usize = 50_000;
const VALUE_COLUMN: i16 = 3;

/// A counter's key and field.
type Name<'a> = [Text<'a>; 2];

/// The row version that each of the latest subtransactions wrote last. A rollback makes an earlier one current again.
/// If none is current, the index is scanned.
type Versions = ArrayVec<(SubTransactionId, ItemPointerData), 4>;

/// The counters that this transaction has incremented, by a hash of their names.
static CACHE: BackendLocal<Option<HashMap<u64, Versions>>> = BackendLocal::new(None);

pub(super) fn register() {
    invalidation::clear_at_transaction_end(&CACHE);
}

/// Increments a counter whose row this transaction wrote, and returns the new value. On `None`, the caller upserts.
pub fn increment_in_place(name: Name, amount: i64) -> Option<i64> {
    // An error drops the cache. That costs an index scan, and leaves no entry half updated.
    CACHE.with(|cache| {
        let cache = cache.get_or_insert_default();
        let hash = cache.hasher().hash_one(name.map(|text| text.0));
        if let Some(versions) = cache.get_mut(&hash) {
            return increment_row(&open_table()?, name, amount, versions);
        } else if cache.len() == MAX_COUNTER_COUNT {
            cache.clear();
        }
        cache.try_reserve(1).ok()?;
        cache.insert(hash, Versions::new());
        None
    })
}

/// Returns `None` unless the upsert would be allowed, and would do no more than `increment_row` does.
fn open_table() -> Option<PlainTable> {
    PlainTable::new(extension::open_counters()?).filter(|PlainTable { table, primary_key }| {
        table.list_column_types() == [TEXTOID, TEXTOID, INT8OID]
            && (primary_key.list_indexed_columns() == [1, 2] && primary_key.is_btree_on(table, &[1, 2]))
            && table.has_privilege(pg_sys::ACL_SELECT, &[1, 2, 3])
            && table.has_privilege(pg_sys::ACL_INSERT, &[1, 2, 3])
            && table.has_privilege(pg_sys::ACL_UPDATE, &[VALUE_COLUMN])
            && !sequence::is_read_only()
    })
}

fn increment_row(counters: &PlainTable, name: Name, amount: i64, versions: &mut Versions) -> Option<i64> {
    let has_name = |row: &Tuple| [row.get_bytes(1), row.get_bytes(2)] == name.map(|text| Some(text.0));
    let fetch_row = |tid| counters.fetch_uncommitted_row(tid).filter(has_name);
    let row = loop {
        let Some(&(_, tid)) = versions.last() else {
            let (index, keys) = (Some(&counters.primary_key), name.map(|text| Key::Text(text.0)));
            let tid = counters.table.scan(index, &keys, Snapshot::CurrentCommand, |row| Some(row.get_tid()));
            break fetch_row(tid?)?;
        };
        match fetch_row(tid) {
            Some(row) => break row,
            None => versions.pop(),
        };
    };
    // On overflow, the upsert reports the error.
    let value = row.get::<i64>(VALUE_COLUMN)?.checked_add(amount)?;
    let (subtransaction, tid) = counters.update_row(&row, VALUE_COLUMN, value);
    // No rollback can return to a version from this subtransaction or its children, which have higher IDs.
    versions.retain(|version| version.0 < subtransaction);
    if versions.is_full() {
        versions.remove(0);
    }
    versions.push((subtransaction, tid));
    Some(value)
}
