//! Reads and writes rows of `(name text, secret bytea)` without the executor. sql/public/key_store.sql has the design.

use pgrx::IntoDatum;
use pgrx::pg_sys::{self, BYTEAOID, IndexUniqueCheck::UNIQUE_CHECK_YES, TEXTOID};

use super::relation::Relation;
use super::scan::{Key, Snapshot, Tuple};

/// A heap whose first columns are a name and a secret, and a unique index on the name.
pub struct KeyStore {
    pub relation: Relation,
    /// `REINDEX CONCURRENTLY` adds a copy of the index, which remains if it fails.
    indexes: Vec<Relation>,
}

/// Whether `index` is a unique index of all rows on the name alone. It need not be valid.
fn is_name_index(index: &Relation) -> bool {
    // SAFETY: an open index keeps its pg_index row.
    let is_unique = unsafe { (*(*index.raw()).rd_index).indisunique };
    is_unique && index.list_indexed_columns() == [1] && !index.is_partial_index()
}

impl KeyStore {
    /// Returns `None` if `relation` has another definition. Its owner can alter it.
    pub fn new(relation: Relation) -> Option<Self> {
        let open_index = |oid| Relation::open(oid, pg_sys::AccessShareLock);
        let indexes = relation.list_indexes().into_iter().filter_map(open_index).collect();
        let is_heap = relation.class().relam == pg_sys::HEAP_TABLE_AM_OID;
        let has_columns = relation.list_column_types().starts_with(&[TEXTOID, BYTEAOID]);
        let store = Self { relation, indexes };
        (is_heap && has_columns && store.find_valid_index().is_some()).then_some(store)
    }

    /// Each scan must call it again: after any lock acquisition, a concurrent reindex may have made the copy valid.
    fn find_valid_index(&self) -> Option<&Relation> {
        self.indexes.iter().find(|index| is_name_index(index) && index.is_btree_on(&self.relation, &[1]))
    }

    fn find_row<R>(
        &self,
        name: &[u8],
        snapshot: Snapshot,
        read: impl FnMut(&Tuple) -> Option<R>,
    ) -> Option<R> {
        let index = self.find_valid_index().expect("a reindex leaves one index valid");
        self.relation.scan(Some(index), &[Key::Text(name)], snapshot, read)
    }

    /// Passes the secret of the key `name` to `read`, if there is such a key.
    pub fn read_secret<R>(&self, name: &[u8], snapshot: Snapshot, read: impl Fn(&[u8]) -> R) -> Option<R> {
        self.find_row(name, snapshot, |row| row.get_bytes(2).map(&read))
    }

    /// Lists the name and the secret of each key, including those committed after the transaction's snapshot.
    pub fn list_keys(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut keys = Vec::new();
        self.relation.scan(None, &[], Snapshot::Latest, |row| {
            let copy_column = |column: i16| row.get_bytes(column).map(<[u8]>::to_vec);
            keys.extend(copy_column(1).zip(copy_column(2)));
            None::<()>
        });
        keys
    }

    /// Whether [`Self::insert`] fills every column and every index.
    pub fn is_writable(&self) -> bool {
        self.relation.list_column_types().len() == 2 && self.indexes.iter().all(is_name_index)
    }

    /// Waits for a concurrent writer of `name`, and raises 23505 if the key exists. No logical decoding plugin
    /// receives the row.
    pub fn insert(&self, name: &[u8], secret: &[u8]) {
        assert!(self.is_writable());
        let heap = self.relation.raw();
        // A `bytea` has the representation of a `text`.
        let mut values = [name, secret].map(|bytes| bytes.into_datum().expect("a slice is not null"));
        let mut nulls = [false; 2];
        // SAFETY: the heap has exactly these columns, and each index only the first.
        unsafe {
            let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
            let row = pg_sys::heap_form_tuple((*heap).rd_att, values, nulls);
            let (command, options) = (pg_sys::GetCurrentCommandId(true), pg_sys::TABLE_INSERT_NO_LOGICAL);
            pg_sys::heap_insert(heap, row, command, options as _, std::ptr::null_mut());
            for index in &self.indexes {
                let (tid, info) = (&raw mut (*row).t_self, pg_sys::BuildIndexInfo(index.raw()));
                if (*info).ii_ReadyForInserts {
                    pg_sys::index_insert(
                        index.raw(),
                        values,
                        nulls,
                        tid,
                        heap,
                        UNIQUE_CHECK_YES,
                        false,
                        info,
                    );
                }
            }
            pg_sys::CommandCounterIncrement();
        }
    }

    /// Returns whether the key existed. The relation's lock must exclude other callers.
    pub fn delete(&self, name: &[u8]) -> bool {
        let tid = self.find_row(name, Snapshot::Latest, |row| Some(row.get_tid()));
        let Some(mut tid) = tid else { return false };
        // SAFETY: the row is in this heap, and was visible to the latest snapshot.
        unsafe {
            pg_sys::simple_heap_delete(self.relation.raw(), &mut tid);
            pg_sys::CommandCounterIncrement();
        }
        true
    }
}
