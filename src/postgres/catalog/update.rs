//! Updates a row that the current transaction wrote, by its TID and without the executor.

use pgrx::pg_sys::{self, IndexUniqueCheck::UNIQUE_CHECK_NO, ItemPointerData};

use super::relation::Relation;
use super::scan::Tuple;

/// A heap table on which the executor would do nothing but write the row and its primary key's index entry.
pub struct PlainTable {
    pub table: Relation,
    pub primary_key: Relation,
}

impl PlainTable {
    /// Returns `None` if the table has a trigger, rule, policy, check constraint, generated column, partition
    /// constraint or second index, or if parallel mode forbids writes. The locks are held until the transaction ends.
    pub fn new(table: Relation) -> Option<Self> {
        let table = table.keep_locked();
        let primary_key = table.open_primary_key(pg_sys::RowExclusiveLock)?.keep_locked();
        // SAFETY: reads fields of an open relation, and a variable of this backend.
        let (entry, is_parallel) = unsafe { (*table.raw(), pg_sys::IsInParallelMode()) };
        let class = *table.class();
        let is_plain = (class.relam == pg_sys::HEAP_TABLE_AM_OID && table.list_indexes().len() == 1)
            && (class.relchecks == 0 && !class.relispartition && !class.relrowsecurity)
            && (entry.trigdesc.is_null() && entry.rd_rules.is_null())
            && table.descriptor().iter().all(|column| column.attgenerated == 0);
        (is_plain && !is_parallel).then_some(Self { table, primary_key })
    }

    /// Returns a copy of the row at `tid`, if this transaction wrote it and it is current. A rollback, `DELETE` or
    /// `TRUNCATE` may have left no row there, or a different one.
    pub fn fetch_uncommitted_row(&self, tid: ItemPointerData) -> Option<Tuple<'_>> {
        let (mut row, mut buffer) = (pg_sys::HeapTupleData { t_self: tid, ..Default::default() }, 0);
        // SAFETY: the block is checked to exist. The row is copied while its buffer is pinned.
        unsafe {
            let snapshot = &raw mut pg_sys::SnapshotSelfData;
            let is_found = pgrx::itemptr::item_pointer_get_both(tid).0 < self.table.count_blocks()
                && pg_sys::heap_fetch(self.table.raw(), snapshot, &mut row, &mut buffer, false);
            let raw = is_found.then(|| pg_sys::heap_copytuple(&mut row))?;
            pg_sys::ReleaseBuffer(buffer);
            // A frozen row keeps its `xmin`, which can equal the current XID after a wraparound.
            let header = &*(*raw).t_data;
            let is_from_current_transaction = u32::from(header.t_infomask) & pg_sys::HEAP_XMIN_COMMITTED == 0
                && pg_sys::TransactionIdIsCurrentTransactionId(header.t_choice.t_heap.t_xmin);
            is_from_current_transaction.then_some(Tuple { table: &self.table, raw })
        }
    }

    /// Sets the `bigint` column that follows the primary key, in a row from [`Self::fetch_uncommitted_row`]. No other
    /// transaction can see that row, so nothing conflicts. Returns the current subtransaction's ID and the new TID.
    pub fn update_row(&self, row: &Tuple, column: i16, value: i64) -> (u32, ItemPointerData) {
        let (table, index) = (self.table.raw(), self.primary_key.raw());
        assert!(row.table.raw() == table && self.table.find_column_type(column) == Some(pg_sys::INT8OID));
        assert!(self.primary_key.list_indexed_columns().into_iter().eq(1..column));
        let column_count = self.table.descriptor().len();
        let (mut values, mut nulls) = (vec![0.into(); column_count], vec![false; column_count]);
        // SAFETY: the row, the column and the index are checked. The key is unchanged, so it is still unique.
        unsafe {
            // `simple_heap_update` requires that an earlier command wrote the row.
            pg_sys::CommandCounterIncrement();
            pg_sys::CheckCmdReplicaIdentity(table, pg_sys::CmdType::CMD_UPDATE);
            pg_sys::heap_deform_tuple(row.raw, (*table).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
            (values[column as usize - 1], nulls[column as usize - 1]) = (value.into(), false);
            let new = pg_sys::heap_form_tuple((*table).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
            pg_sys::simple_heap_update(
                table,
                &mut row.get_tid(),
                new,
                #[cfg(not(before_pg16))]
                &mut Default::default(),
            );
            // A heap-only tuple needs no index entry.
            if u32::from((*(*new).t_data).t_infomask2) & pg_sys::HEAP_ONLY_TUPLE == 0 {
                let (key, nulls, tid) = (values.as_mut_ptr(), nulls.as_mut_ptr(), &raw mut (*new).t_self);
                let info = pg_sys::BuildIndexInfo(index);
                pg_sys::index_insert(index, key, nulls, tid, table, UNIQUE_CHECK_NO, false, info);
            }
            pg_sys::CommandCounterIncrement();
            (pg_sys::GetCurrentSubTransactionId(), (*new).t_self)
        }
    }
}
