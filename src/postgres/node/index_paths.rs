//! Adds index paths to a table's, from conditions and orders that the planner cannot match to its indexes by itself.
//!
//! `create_index_paths` builds them all. It runs again while the table's lists of conditions and indexes are replaced.

use std::mem::replace;

use pgrx::pg_sys::{
    self, IndexClause, IndexOptInfo, IndexPath, List, NodeTag, ParamPathInfo, Path, RestrictInfo,
};

use super::build::{Strategy, make_list};
use super::node_ref::{NodeRef, View};
use super::ordered_paths::Order;
use super::relation::{BaseRelation, Restriction};

/// A condition on a `bigint` column that is derived from one of the query's, only to search an index.
pub struct IndexCondition<'plan> {
    pub source: Restriction<'plan>,
    /// What the planner matches to an index, and estimates.
    pub derived: Restriction<'plan>,
    /// Comparisons of the same column that together are equivalent to `source`. The index scan applies them instead of
    /// both conditions. If there are none, `source` must imply `derived`.
    pub equivalent: Vec<NodeRef<'plan>>,
}

impl<'plan> BaseRelation<'plan> {
    /// It omits the index that `request_statistics` adds.
    fn list_indexes(self) -> impl Iterator<Item = View<'plan, IndexOptInfo>> {
        let indexes = self.wrap_list(self.get_fields().indexlist).filter_type::<IndexOptInfo>();
        indexes.filter(|index| index.indexoid != pg_sys::InvalidOid)
    }

    pub fn can_scan_index(self) -> bool {
        let is_cursor = |it: Restriction| it.get_condition().get_tag() == NodeTag::T_CurrentOfExpr;
        let entry = self.get_entry();
        self.list_indexes().next().is_some()
            && (!entry.inh && entry.tablesample.is_null())
            && !self.list_restrictions().any(is_cursor)
    }

    pub fn add_index_paths(self, conditions: &[IndexCondition<'plan>], orders: &[Order<'plan>]) {
        assert!(self.can_scan_index());
        let list_derived = |is_join| {
            let selected = conditions.iter().filter(|it| it.derived.is_join_condition() == is_join);
            make_list(&Vec::from_iter(selected.map(|it| it.derived.as_node())))
        };
        let (filters, joins) = (list_derived(false), list_derived(true));
        // SAFETY: each list is replaced by one of the same kind of nodes, and then restored.
        unsafe {
            let indexes = Vec::from_iter(self.list_indexes().map(|it| it.as_node().as_ptr::<IndexOptInfo>()));
            let saved = *self.raw;
            let extend = |list: &mut *mut List, extra| replace(list, pg_sys::list_concat_copy(*list, extra));
            let saved_filters =
                Vec::from_iter(indexes.iter().map(|&it| extend(&mut (*it).indrestrictinfo, filters)));
            extend(&mut (*self.raw).baserestrictinfo, filters);
            // A test for null is useful only in an ordered scan.
            if conditions.iter().any(|it| it.derived.get_condition().get_tag() != NodeTag::T_NullTest) {
                extend(&mut (*self.raw).joininfo, joins);
                let searchable =
                    self.list_indexes().filter(|it| can_search_ranges(it)).map(|it| it.as_node());
                (*self.raw).indexlist = make_list(&Vec::from_iter(searchable));
                pg_sys::create_index_paths(self.level.root, self.raw);
                (*self.raw).joininfo = saved.joininfo;
            }
            for &order in orders {
                indexes.iter().for_each(|&index| self.add_ordered_paths(index, order));
            }
            ((*self.raw).baserestrictinfo, (*self.raw).indexlist) = (saved.baserestrictinfo, saved.indexlist);
            indexes.iter().zip(saved_filters).for_each(|(&index, list)| (*index).indrestrictinfo = list);
        }
        if !conditions.is_empty() {
            self.restore_join_conditions(conditions);
            self.substitute_index_conditions(conditions);
        }
    }

    pub(super) fn list_paths(self) -> impl Iterator<Item = *mut Path> {
        self.list_pointers(self.get_fields().pathlist)
            .chain(self.list_pointers(self.get_fields().partial_pathlist))
    }

    /// The planner would evaluate each derived join condition beside its source, and count both selectivities.
    fn restore_join_conditions(self, conditions: &[IndexCondition<'plan>]) {
        // SAFETY: these are the planner's, with lists of restrictions.
        unsafe {
            for parameters in self.list_pointers::<ParamPathInfo>((*self.raw).ppilist) {
                let restrictions = self.wrap_list((*parameters).ppi_clauses).filter_type::<RestrictInfo>();
                let sources = restrictions
                    .filter(|it| !conditions.iter().any(|condition| condition.derived.is_same(it)));
                let sources = make_list(&Vec::from_iter(sources.map(|it| it.as_node())));
                (*parameters).ppi_clauses = sources;
                (*parameters).ppi_rows =
                    pg_sys::get_parameterized_baserel_size(self.level.root, self.raw, sources);
                // PostgreSQL 16 and 17 count these to decide whether Memoize may cache only a scan's first row.
                #[cfg(not(before_pg16))]
                for IndexCondition { derived, .. } in conditions {
                    (*parameters).ppi_serials =
                        pg_sys::bms_del_member((*parameters).ppi_serials, derived.rinfo_serial);
                }
            }
            for path in self.list_paths().filter(|&path| !(*path).param_info.is_null()) {
                (*path).rows = (*(*path).param_info).ppi_rows;
            }
        }
    }

    /// The conditions of each index scan, including those in a bitmap scan.
    fn list_index_clauses(self) -> Vec<*mut IndexClause> {
        use pg_sys::{BitmapAndPath, BitmapHeapPath, BitmapOrPath};
        let (mut pending, mut clauses) = (Vec::from_iter(self.list_paths()), Vec::new());
        while let Some(path) = pending.pop() {
            // SAFETY: the tag identifies the struct.
            unsafe {
                match (*path).type_ {
                    NodeTag::T_BitmapHeapPath => pending.push((*path.cast::<BitmapHeapPath>()).bitmapqual),
                    NodeTag::T_BitmapAndPath => {
                        pending.extend(self.list_pointers((*path.cast::<BitmapAndPath>()).bitmapquals))
                    }
                    NodeTag::T_BitmapOrPath => {
                        pending.extend(self.list_pointers((*path.cast::<BitmapOrPath>()).bitmapquals))
                    }
                    NodeTag::T_IndexPath => {
                        clauses.extend(self.list_pointers((*path.cast::<IndexPath>()).indexclauses))
                    }
                    _ => {}
                }
            }
        }
        clauses
    }

    fn substitute_index_conditions(self, conditions: &[IndexCondition<'plan>]) {
        for clause in self.list_index_clauses() {
            // SAFETY: the clause is the planner's, and no other reference to it exists.
            let clause = unsafe { &mut *clause };
            let condition = conditions.iter().find(|it| it.derived.as_node().as_ptr() == clause.rinfo);
            if let Some(IndexCondition { source, equivalent, .. }) = condition
                && !equivalent.is_empty()
            {
                let restrictions =
                    equivalent.iter().map(|&it| self.derive_restriction(*source, it).as_node());
                clause.indexquals = make_list(&Vec::from_iter(restrictions));
                clause.rinfo = source.as_node().as_ptr();
            }
        }
    }
}

/// False if the index would accept an equality of `bigint` but not a range, as a hash index does.
///
/// # Safety
/// `index` must be the planner's.
unsafe fn can_search_ranges(index: &IndexOptInfo) -> bool {
    // SAFETY: the array has an element for each key column.
    unsafe {
        let has_operator =
            |family, strategy: Strategy| pg_sys::op_in_opfamily(strategy.get_bigint_operator(), family);
        index.relam == pg_sys::BTREE_AM_OID
            || std::slice::from_raw_parts(index.opfamily, index.nkeycolumns as usize).iter().all(|&family| {
                !has_operator(family, Strategy::Equal) || has_operator(family, Strategy::LessEqual)
            })
    }
}
