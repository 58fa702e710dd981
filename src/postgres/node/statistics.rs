//! Gives the planner the number of distinct values of an expression.
//!
//! The planner has a hook for an expression's statistics only if an index has that expression. So the relation gets
//! a hypothetical index with no OID, which no scan can use.

use pgrx::pg_sys::{self, IndexOptInfo, InvalidOid, Oid, RelOptInfo, SysCacheIdentifier, VariableStatData};

use super::build::make_list;
use super::node_ref::NodeRef;
use super::relation::BaseRelation;

impl<'plan> BaseRelation<'plan> {
    /// Makes the planner call `Callbacks::estimate_statistics` when it needs statistics for `expression`.
    pub fn request_statistics(self, expression: NodeRef<'plan>) {
        // SAFETY: the index has one column, which is the expression. Its predicate is never proved.
        unsafe {
            let index = self.level.arena.make_node(|it: &mut IndexOptInfo| {
                (it.rel, it.hypothetical, it.ncolumns) = (self.raw, true, 1);
                it.indpred = make_list(&[self.level.arena.make_boolean(false)]);
                (it.indexkeys, it.indexprs) =
                    (pg_sys::palloc0(size_of::<i32>()).cast(), make_list(&[expression]));
            });
            (*self.raw).indexlist = pg_sys::lappend((*self.raw).indexlist, index.as_ptr());
        }
    }

    /// The expressions that were passed to [`Self::request_statistics`], in order.
    pub fn list_requested_expressions(self) -> impl Iterator<Item = NodeRef<'plan>> {
        let indexes = self.wrap_list(self.get_fields().indexlist).filter_type::<IndexOptInfo>();
        indexes.filter(|index| index.indexoid == InvalidOid).flat_map(|index| index.indexprs())
    }

    pub fn has_extended_statistics(self, expression: NodeRef<'plan>) -> bool {
        self.list_pointers::<pg_sys::StatisticExtInfo>(self.get_fields().statlist)
            // SAFETY: it is a list of such nodes.
            .any(|statistics| self.wrap_list(unsafe { (*statistics).exprs }).any(|it| it == expression))
    }

    /// This table, or else its descendant with the most rows.
    pub fn find_largest_table(self) -> Option<Self> {
        // SAFETY: the array has that many entries, each null or a relation.
        unsafe {
            let root = &*self.level.root;
            let relations =
                std::slice::from_raw_parts(root.simple_rel_array, root.simple_rel_array_size as usize);
            let is_member = |&raw: &*mut RelOptInfo| {
                raw == self.raw
                    || !raw.is_null() && pg_sys::bms_equal((*raw).top_parent_relids, (*self.raw).relids)
            };
            let members = relations.iter().copied().filter(is_member).map(|raw| Self { raw, ..self });
            let tables = members
                .filter(|it| it.get_fields().rtekind == pg_sys::RTEKind::RTE_RELATION && !it.get_entry().inh);
            tables.max_by(|left, right| left.get_row_count().total_cmp(&right.get_row_count()))
        }
    }
}

/// A copy of a column's row of `pg_statistic`.
pub struct ColumnStatistics(pg_sys::HeapTuple);

impl ColumnStatistics {
    pub fn find(table: Oid, column: i16) -> Option<Self> {
        let cache = SysCacheIdentifier::STATRELATTINH as i32;
        // SAFETY: the keys have the cache's types.
        let row =
            unsafe { pg_sys::SearchSysCacheCopy(cache, table.into(), column.into(), false.into(), 0.into()) };
        (!row.is_null()).then_some(Self(row))
    }

    fn get_fields(&self) -> *mut pg_sys::FormData_pg_statistic {
        // SAFETY: it is a row of that catalog.
        unsafe { pg_sys::GETSTRUCT!(self.0).get().cast() }
    }

    pub fn get_null_fraction(&self) -> f64 {
        // SAFETY: the copy lives in the current memory context.
        unsafe { (*self.get_fields()).stanullfrac.into() }
    }

    /// The number of distinct values in a table of `row_count` rows.
    pub fn count_distinct(&self, row_count: f64) -> f64 {
        // SAFETY: as above.
        let value = f64::from(unsafe { (*self.get_fields()).stadistinct });
        if value < 0.0 { -value * row_count } else { value }
    }

    /// The bounds of the histogram of a `bigint` column, in ascending order.
    pub fn list_histogram_bounds(&self) -> Vec<i64> {
        let (mut slot, kind) = (pg_sys::AttStatsSlot::default(), pg_sys::STATISTIC_KIND_HISTOGRAM as i32);
        // SAFETY: the slot has that many values, which are not dereferenced.
        unsafe {
            pg_sys::get_attstatsslot(&mut slot, self.0, kind, InvalidOid, pg_sys::ATTSTATSSLOT_VALUES as i32);
            (0..slot.nvalues as usize).map(|index| (*slot.values.add(index)).value() as i64).collect()
        }
    }

    /// Converts them to the statistics of a function of the column, with `fraction` distinct values for each row.
    pub fn with_distinct_fraction(self, fraction: f64) -> Self {
        // SAFETY: the row is a copy. With no kind, the values of a slot are never read.
        let fields = unsafe { &mut *self.get_fields() };
        [fields.stakind1, fields.stakind2, fields.stakind3, fields.stakind4, fields.stakind5] = [0; 5];
        fields.stadistinct = -fraction as f32;
        self
    }

    pub(super) fn store(self, variable: &mut VariableStatData) {
        extern "C-unwind" fn keep_row(_: pg_sys::HeapTuple) {}
        variable.statsTuple = self.0;
        variable.freefunc = Some(keep_row);
    }
}
