//! An open relation.

use std::ffi::c_char;
use std::ptr::null_mut;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, AclResult::ACLCHECK_OK, ForkNumber::MAIN_FORKNUM, LOCKMODE, Oid};

use crate::postgres::encoding;
use crate::postgres::unguarded::GetUserId;

pub struct Relation {
    raw: pg_sys::Relation,
    lock: LOCKMODE,
}

impl Relation {
    /// Locks and opens the relation, if it exists. Dropping it releases the lock.
    pub fn open(oid: Oid, lock: u32) -> Option<Self> {
        // SAFETY: it accepts any OID inside a transaction.
        let raw = unsafe { pg_sys::try_relation_open(oid, lock as LOCKMODE) };
        (!raw.is_null()).then(|| Self { raw, lock: lock as LOCKMODE })
    }

    /// As [`Relation::open`], but `None` if that would have to wait.
    pub fn open_nowait(oid: Oid, lock: u32) -> Option<Self> {
        // SAFETY: they accept any OID. The lock is acquired twice, and released once.
        unsafe {
            pg_sys::ConditionalLockRelationOid(oid, lock as LOCKMODE).then_some(())?;
            let relation = Self::open(oid, lock);
            pg_sys::UnlockRelationOid(oid, lock as LOCKMODE);
            relation
        }
    }

    /// Holds the lock until the transaction ends.
    pub fn keep_locked(mut self) -> Self {
        self.lock = pg_sys::NoLock as LOCKMODE;
        self
    }

    pub fn raw(&self) -> pg_sys::Relation {
        self.raw
    }

    pub(super) fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: an open relation keeps its pg_class row. Callers copy from it before any other call, which
        // could rebuild the entry.
        unsafe { &*(*self.raw).rd_rel }
    }

    pub fn name(&self) -> String {
        let name = self.class().relname;
        // SAFETY: a `name` ends with a zero byte.
        unsafe { encoding::decode_name(name.data.as_ptr()) }
    }

    pub fn oid(&self) -> Oid {
        self.class().oid
    }

    /// The table's columns that this index is on, with 0 for an expression. Empty unless it is an index.
    pub fn list_indexed_columns(&self) -> Vec<i16> {
        // SAFETY: an open index keeps its pg_index row, and any other relation has null there.
        unsafe {
            let index = (*self.raw).rd_index;
            if index.is_null() { Vec::new() } else { read_int2vector(&raw const (*index).indkey) }
        }
    }

    pub fn owner(&self) -> Oid {
        self.class().relowner
    }

    pub fn row_type(&self) -> Oid {
        self.class().reltype
    }

    pub fn is_kind(&self, kind: u8) -> bool {
        self.class().relkind == kind as c_char
    }

    pub fn is_permanent(&self) -> bool {
        self.class().relpersistence == pg_sys::RELPERSISTENCE_PERMANENT as c_char
    }

    /// Whether it is a temporary table of another session, which cannot be read.
    pub fn is_other_temp(&self) -> bool {
        // SAFETY: reads a field of an open relation.
        self.class().relpersistence == pg_sys::RELPERSISTENCE_TEMP as c_char
            && unsafe { !(*self.raw).rd_islocaltemp }
    }

    pub fn list_indexes(&self) -> Vec<Oid> {
        // SAFETY: the result is a new list of OIDs.
        unsafe { take_oids(pg_sys::RelationGetIndexList(self.raw)) }
    }

    pub fn open_primary_key(&self, lock: u32) -> Option<Self> {
        // This sets `rd_pkindex`.
        self.list_indexes();
        // SAFETY: reads a field of an open relation.
        Self::open(unsafe { (*self.raw).rd_pkindex }, lock)
    }

    /// Whether this is a usable B-tree index of all rows of `table`, whose key starts with `columns`.
    pub fn is_btree_on(&self, table: &Self, columns: &[i16]) -> bool {
        // SAFETY: as in `list_indexed_columns`.
        let Some(index) = (unsafe { (*self.raw).rd_index.as_ref() }) else { return false };
        (index.indisvalid && index.indrelid == table.oid() && self.class().relam == pg_sys::BTREE_AM_OID)
            && (columns.len() <= index.indnkeyatts as usize
                && self.list_indexed_columns().starts_with(columns))
            && !self.is_partial_index()
    }

    /// Unlike `RelationGetIndexPredicate`, it calls none of the predicate's functions.
    pub(super) fn is_partial_index(&self) -> bool {
        // SAFETY: an open index keeps its pg_index row, and any other relation has null there.
        unsafe {
            let row = (*self.raw).rd_indextuple;
            !row.is_null() && !pg_sys::heap_attisnull(row, pg_sys::Anum_pg_index_indpred as _, null_mut())
        }
    }

    /// Opens an index that returns all rows in the default order of the `bigint` `column`, or in its reverse.
    pub fn open_bigint_index(&self, column: i16) -> Option<Self> {
        let open_index = |oid| Self::open(oid, pg_sys::AccessShareLock);
        // SAFETY: an open index has an operator family and an input type for its first key.
        self.list_indexes().into_iter().filter_map(open_index).find(|index| unsafe {
            index.is_btree_on(self, &[column])
                && *(*index.raw).rd_opfamily == pg_sys::INTEGER_BTREE_FAM_OID
                && *(*index.raw).rd_opcintype == pg_sys::INT8OID
                && !pg_sys::ReindexIsProcessingIndex(index.oid())
        })
    }

    /// Its partitions or direct child tables, which this does not lock. The lookup checks `relhassubclass` first.
    pub fn list_children(&self) -> Vec<Oid> {
        // SAFETY: the result is a new list of OIDs.
        unsafe { take_oids(pg_sys::find_inheritance_children(self.oid(), pg_sys::NoLock as LOCKMODE)) }
    }

    pub(super) fn descriptor(&self) -> PgTupleDesc<'_> {
        // SAFETY: an open relation has a descriptor, which this borrows without freeing.
        unsafe { PgTupleDesc::from_pg_unchecked((*self.raw).rd_att) }
    }

    /// Returns the type of a user column, or its base type if that is a domain. `None` if there is no such column.
    pub fn find_column_type(&self, column: i16) -> Option<Oid> {
        let type_oid = self.descriptor().get(usize::try_from(column).ok()?.checked_sub(1)?)?.atttypid;
        // SAFETY: it accepts any type's OID. A dropped column has none.
        (type_oid != pg_sys::InvalidOid).then(|| unsafe { pg_sys::getBaseType(type_oid) })
    }

    /// Lists the declared types of the user columns, with `InvalidOid` for a dropped one.
    pub fn list_column_types(&self) -> Vec<Oid> {
        self.descriptor().iter().map(|column| column.atttypid).collect()
    }

    /// Returns 0 unless it is an ordinary table.
    pub fn count_blocks(&self) -> u32 {
        // SAFETY: an ordinary table has storage.
        let count = || unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.raw, MAIN_FORKNUM) };
        if self.is_kind(pg_sys::RELKIND_RELATION) { count() } else { 0 }
    }

    /// Whether row-level security applies to the current role.
    pub fn is_row_security_active(&self) -> bool {
        // SAFETY: it accepts any OID.
        let result = unsafe { pg_sys::check_enable_rls(self.oid(), pg_sys::InvalidOid, true) };
        result == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
    }

    /// Whether the current role has `privilege`, such as `ACL_SELECT`, on the relation, or on each of
    /// `columns` if there are any.
    pub fn has_privilege(&self, privilege: u32, columns: &[i16]) -> bool {
        let (oid, role, mode) = (self.oid(), GetUserId(), privilege as pg_sys::AclMode);
        // SAFETY: both functions accept any arguments.
        unsafe {
            pg_sys::pg_class_aclcheck(oid, role, mode) == ACLCHECK_OK
                || !columns.is_empty()
                    && columns
                        .iter()
                        .all(|&it| pg_sys::pg_attribute_aclcheck(oid, it, role, mode) == ACLCHECK_OK)
        }
    }
}

/// # Safety
/// `list` must be null or a list of OIDs. This frees it.
pub unsafe fn take_oids(list: *mut pg_sys::List) -> Vec<Oid> {
    // SAFETY: guaranteed by the caller, and a list has as many cells as its length.
    unsafe {
        let length = list.as_ref().map_or(0, |list| list.length as usize);
        let oids = (0..length).map(|index| (*(*list).elements.add(index)).oid_value).collect();
        pg_sys::list_free(list);
        oids
    }
}

/// # Safety
/// `vector` must be a valid `int2vector`.
unsafe fn read_int2vector(vector: *const pg_sys::int2vector) -> Vec<i16> {
    // SAFETY: guaranteed by the caller.
    unsafe { (*vector).values.as_slice((*vector).dim1 as usize).to_vec() }
}

impl Drop for Relation {
    fn drop(&mut self) {
        // After an error, the transaction's abort cleans up.
        if !std::thread::panicking() {
            // SAFETY: the relation was opened once, with this lock, and is closed once.
            unsafe { pg_sys::relation_close(self.raw, self.lock) }
        }
    }
}
