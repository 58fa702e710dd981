//! Adds index scans in the order of an ID, labelled with the order of its time.

use std::ptr::null_mut;

use pgrx::pg_sys::ScanDirection::{BackwardScanDirection, ForwardScanDirection};
use pgrx::pg_sys::{self, IndexClause, IndexOptInfo, IndexPath, NodeTag};

use super::build::make_list;
use super::function::DATETIME_FAMILY;
use super::node_ref::NodeRef;
use super::relation::BaseRelation;

/// An expression of type `timestamptz` that never decreases as the `bigint` column `id` increases.
#[derive(Clone, Copy)]
pub struct Order<'plan> {
    pub time: NodeRef<'plan>,
    pub id: NodeRef<'plan>,
}

impl<'plan> BaseRelation<'plan> {
    /// Adds the scans of `index` whose order is useful to the query because of `order`.
    ///
    /// # Safety
    /// `index` must be one of the relation's.
    pub(super) unsafe fn add_ordered_paths(self, index: *mut IndexOptInfo, order: Order<'plan>) {
        // SAFETY: guaranteed by the caller. Each path is new, and scans the same index.
        unsafe {
            let Some(mut extended) = self.insert_time_column(&*index, order) else { return };
            let forward = pg_sys::build_index_pathkeys(self.level.root, &mut extended, ForwardScanDirection);
            let backward = self.reverse_path_keys(forward);
            for (direction, keys) in [(ForwardScanDirection, forward), (BackwardScanDirection, backward)] {
                let keys = pg_sys::truncate_useless_pathkeys(self.level.root, self.raw, keys);
                if !self
                    .list_pointers::<pg_sys::PathKey>(keys)
                    .any(|key| (*key).pk_opfamily == DATETIME_FAMILY)
                {
                    continue;
                }
                for scan in self.build_scans(index) {
                    let scan = &mut *scan;
                    (scan.path.pathkeys, scan.indexscandir, scan.indexinfo) = (keys, direction, index);
                    let add =
                        if scan.path.parallel_aware { pg_sys::add_partial_path } else { pg_sys::add_path };
                    add(self.raw, std::ptr::from_mut(scan).cast());
                }
            }
        }
    }

    /// The opposite order of `keys`. Unlike `build_index_pathkeys`, it needs no operator lookup.
    ///
    /// # Safety
    /// `keys` must be a list of the level's path keys.
    unsafe fn reverse_path_keys(self, keys: *mut pg_sys::List) -> *mut pg_sys::List {
        // SAFETY: guaranteed by the caller. A key's strategy is 1 (less) or 5 (greater).
        let reverse = |key: *mut pg_sys::PathKey| unsafe {
            let pg_sys::PathKey { pk_eclass, pk_opfamily, pk_nulls_first, .. } = *key;
            #[cfg(before_pg18)]
            let strategy = 6 - (*key).pk_strategy;
            #[cfg(not(before_pg18))]
            let strategy = 6 - (*key).pk_cmptype;
            let reversed = pg_sys::make_canonical_pathkey(
                self.level.root,
                pk_eclass,
                pk_opfamily,
                strategy,
                !pk_nulls_first,
            );
            self.level.arena.wrap_non_null(reversed)
        };
        make_list(&Vec::from_iter(self.list_pointers(keys).map(reverse)))
    }

    /// A description of `index` with the time as a column before the ID, only for `build_index_pathkeys`. `None` unless
    /// the index is usable, and is sorted by the ID.
    ///
    /// # Safety
    /// `index` must be one of the relation's.
    unsafe fn insert_time_column(self, index: &IndexOptInfo, order: Order<'plan>) -> Option<IndexOptInfo> {
        (!index.sortopfamily.is_null() && (index.indpred.is_null() || index.predOK)).then_some(())?;
        let (count, mut columns) =
            (index.nkeycolumns as usize, Vec::from_iter(self.wrap_list(index.indextlist)));
        let is_id = |it: &NodeRef| {
            it.cast::<pg_sys::TargetEntry>().and_then(|it| it.expr()) == Some(order.id.strip_casts())
        };
        let position = columns[..count].iter().position(is_id)?;
        // SAFETY: each array has an element for each key column.
        unsafe {
            (*index.sortopfamily.add(position) == pg_sys::INTEGER_BTREE_FAM_OID).then_some(())?;
            let entry = pg_sys::makeTargetEntry(order.time.as_ptr(), 0, null_mut(), false);
            columns.insert(position, self.level.arena.wrap_non_null(entry));
            Some(IndexOptInfo {
                nkeycolumns: index.nkeycolumns + 1,
                indextlist: make_list(&columns),
                sortopfamily: insert_element(index.sortopfamily, count, position, Some(DATETIME_FAMILY)),
                opcintype: insert_element(index.opcintype, count, position, Some(pg_sys::TIMESTAMPTZOID)),
                opfamily: insert_element(index.opfamily, count, position, None),
                indexkeys: insert_element(index.indexkeys, count, position, None),
                indexcollations: insert_element(index.indexcollations, count, position, None),
                reverse_sort: insert_element(index.reverse_sort, count, position, None),
                nulls_first: insert_element(index.nulls_first, count, position, None),
                ..*index
            })
        }
    }

    /// The plain and the parallel scan of `index` in its order, with the conditions on this relation alone.
    ///
    /// # Safety
    /// `index` must be one of the relation's, and usable.
    unsafe fn build_scans(self, index: *mut IndexOptInfo) -> Vec<*mut IndexPath> {
        // SAFETY: the relation is restored. With `predOK`, the planner builds a scan even if it sees no use for one.
        unsafe {
            let saved = *self.raw;
            // With no `indextlist`, the planner looks up no path keys. Before PostgreSQL 17 they can keep an ordered
            // scan from being discarded for a cheaper unordered one.
            let indextlist = if cfg!(before_pg17) { (*index).indextlist } else { null_mut() };
            let fields = IndexOptInfo { predOK: true, amhasgetbitmap: false, indextlist, ..*index };
            let copy = self.level.arena.make_node(|it| *it = fields);
            *self.raw = pg_sys::RelOptInfo {
                indexlist: make_list(&[copy]),
                pathlist: null_mut(),
                partial_pathlist: null_mut(),
                joininfo: null_mut(),
                has_eclass_joins: false,
                ..saved
            };
            pg_sys::create_index_paths(self.level.root, self.raw);
            // Before PostgreSQL 17, a list of values for a later column makes the scan unordered.
            let is_list = |it: *mut IndexClause| {
                cfg!(before_pg17)
                    && (*it).indexcol > 0
                    && (*(*(*it).rinfo).clause).type_ == NodeTag::T_ScalarArrayOpExpr
            };
            let scans = self.list_paths().map(|path| path.cast::<IndexPath>());
            let scans = scans.filter(|&it| {
                (*it).path.param_info.is_null() && !self.list_pointers((*it).indexclauses).any(is_list)
            });
            let scans = scans.collect();
            *self.raw = saved;
            scans
        }
    }
}

/// Returns a copy of `array` with `value` before the element at `position`, or else with that element twice.
///
/// # Safety
/// `array` must have `count` elements, which must be more than `position`.
unsafe fn insert_element<T: Copy>(array: *mut T, count: usize, position: usize, value: Option<T>) -> *mut T {
    // SAFETY: guaranteed by the caller, and the copy has one more element.
    unsafe {
        let copy = pg_sys::palloc((count + 1) * size_of::<T>()).cast::<T>();
        array.copy_to(copy, position + 1);
        array.add(position).copy_to(copy.add(position + 1), count - position);
        value.inspect(|&value| copy.add(position).write(value));
        copy
    }
}
