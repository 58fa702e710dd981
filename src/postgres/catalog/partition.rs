//! The bounds of range partitions.

use pgrx::pg_sys::PartitionRangeDatumKind::{PARTITION_RANGE_DATUM_MAXVALUE, PARTITION_RANGE_DATUM_MINVALUE};
use pgrx::pg_sys::{self, Oid};

use super::relation::Relation;
use super::syscache::CacheRow;

impl Relation {
    /// If the first partition key is a range of the `bigint` `column`: the partitions that can hold a key from `min` to
    /// `max`, each with its lower bound.
    pub fn list_range_partitions(&self, column: i16, min: i64, max: i64) -> Option<Vec<(Oid, i64)>> {
        self.is_kind(pg_sys::RELKIND_PARTITIONED_TABLE).then_some(())?;
        // SAFETY: the cache is keyed by a table's OID. The descriptor is copied before any call that could rebuild it.
        // `indexes[i]` is the partition whose upper bound is `datums[i]`, or -1 for a gap.
        unsafe {
            let row = CacheRow::find(pg_sys::SysCacheIdentifier::PARTRELID, self.oid())?;
            let key = row.fields::<pg_sys::FormData_pg_partitioned_table>();
            let is_range = key.partstrat as u8 == b'r' && key.partattrs.values.as_slice(1) == [column];
            (is_range && self.find_column_type(column)? == pg_sys::INT8OID).then_some(())?;
            let descriptor = &*pg_sys::RelationGetPartitionDesc(self.raw(), true);
            let Some(bounds) = descriptor.boundinfo.as_ref() else { return Some(Vec::new()) };
            let get_oid = |index: i32| usize::try_from(index).ok().map(|index| *descriptor.oids.add(index));
            let get_bound = |index: usize| match **bounds.kind.add(index) {
                PARTITION_RANGE_DATUM_MINVALUE => i64::MIN,
                PARTITION_RANGE_DATUM_MAXVALUE => i64::MAX,
                _ => (**bounds.datums.add(index)).value() as i64,
            };
            let overlapping = (1..bounds.ndatums as usize)
                .take_while(|&index| get_bound(index - 1) <= max)
                .filter(|&index| get_bound(index) >= min)
                .filter_map(|index| Some((get_oid(*bounds.indexes.add(index))?, get_bound(index - 1))));
            Some(overlapping.chain(get_oid(bounds.default_index).map(|oid| (oid, i64::MIN))).collect())
        }
    }
}
