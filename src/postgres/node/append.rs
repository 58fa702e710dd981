//! Reads range partitions of an ID one after another, where the planner would merge them by the ID's time.
//!
//! A merge reads from every partition before it returns a row. The planner avoids it only for an order that starts with
//! the partition key. It builds a partitioned table's paths again if the query has no join, with no hook, so the merge
//! is also replaced in the finished paths.

use pgrx::pg_sys::{self, CostSelector, List, NodeTag, Path, RelOptInfo};

use super::build::{Strategy, make_list};
use super::node_ref::NodeRef;
use super::ordered_paths::Order;
use super::query::QueryLevel;
use super::relation::BaseRelation;

/// The field or list cell that points to a `MergeAppendPath` of the partitions of `relation`.
pub struct MergeSlot<'plan> {
    slot: *mut *mut Path,
    pub relation: BaseRelation<'plan>,
}

impl<'plan> QueryLevel<'plan> {
    pub fn list_final_merges(self) -> Vec<MergeSlot<'plan>> {
        // SAFETY: it is a list of the planner's relations.
        unsafe {
            let relations = self
                .arena
                .wrap_list((*self.root).upper_rels[pg_sys::UpperRelationKind::UPPERREL_FINAL as usize]);
            relations.flat_map(|it| self.list_merges(it.as_ptr())).collect()
        }
    }

    /// # Safety
    /// `relation` must be one of this level's.
    unsafe fn list_merges(self, relation: *mut RelOptInfo) -> Vec<MergeSlot<'plan>> {
        #[cfg(not(before_pg19))]
        use NodeTag::T_UniquePath as T_UpperUniquePath;
        use NodeTag::*;
        // SAFETY: guaranteed by the caller. In each of these kinds of path, the input follows the common fields.
        unsafe {
            let find_merge = |mut slot: *mut *mut Path| {
                while matches!(
                    (**slot).type_,
                    T_LimitPath
                        | T_LockRowsPath
                        | T_ProjectionPath
                        | T_IncrementalSortPath
                        | T_UpperUniquePath
                        | T_GroupPath
                        | T_AggPath
                        | T_WindowAggPath
                ) {
                    slot = &raw mut (*(*slot).cast::<pg_sys::LimitPath>()).subpath;
                }
                let (tag, raw) = ((**slot).type_, (**slot).parent);
                (tag == T_MergeAppendPath && (*raw).relid > 0 && !(*raw).part_rels.is_null())
                    .then_some(MergeSlot { slot, relation: BaseRelation { raw, level: self } })
            };
            self.arena
                .wrap_list((*relation).pathlist)
                .list_cells()
                .filter_map(|it| find_merge(it.cast()))
                .collect()
        }
    }
}

impl<'plan> BaseRelation<'plan> {
    pub fn list_merges(self) -> Vec<MergeSlot<'plan>> {
        // SAFETY: the relation is the level's.
        unsafe { self.level.list_merges(self.raw) }
    }

    /// Whether the partitions that the query reads are in the order of `id`.
    fn is_ordered_by(self, id: NodeRef<'plan>) -> bool {
        let RelOptInfo { part_scheme, partexprs, boundinfo, live_parts, .. } = *self.get_fields();
        // SAFETY: a relation with partitions has these, with at least one key.
        unsafe {
            self.wrap_list(*partexprs).any(|key| key.strip_casts() == id.strip_casts())
                && *(*part_scheme).partopfamily == pg_sys::INTEGER_BTREE_FAM_OID
                && pg_sys::partitions_are_ordered(boundinfo, live_parts)
        }
    }

    /// The path key for `expression`, in a list that is empty if the query has no such key.
    fn find_path_key(self, expression: NodeRef<'plan>, operator: pg_sys::Oid) -> *mut List {
        let (root, expression, relations) = (self.level.root, expression.as_ptr(), self.get_fields().relids);
        // SAFETY: the operator sorts the expression's type.
        unsafe {
            #[cfg(before_pg16)]
            return pg_sys::build_expression_pathkey(
                root,
                expression,
                std::ptr::null_mut(),
                operator,
                relations,
                false,
            );
            #[cfg(not(before_pg16))]
            pg_sys::build_expression_pathkey(root, expression, operator, relations, false)
        }
    }
}

impl<'plan> MergeSlot<'plan> {
    /// Replaces the merge with an `AppendPath`, if the order of the partitions implies the merge's order.
    pub fn concatenate_partitions(&self, order: Order<'plan>) {
        let (relation, root) = (self.relation, self.relation.level.root);
        // SAFETY: the slot points to a path of the relation. `Append` sorts each input that lacks its order.
        unsafe {
            let (merge, fields) = (**self.slot, *relation.raw);
            let is_implied = |&strategy: &Strategy| {
                let time_key = relation.find_path_key(order.time, strategy.get_timestamptz_operator());
                let id_key = relation.find_path_key(order.id, strategy.get_bigint_operator());
                pg_sys::pathkeys_contained_in(merge.pathkeys, pg_sys::list_concat(time_key, id_key))
            };
            let strategy = [Strategy::Less, Strategy::Greater].into_iter().find(is_implied);
            let Some(strategy) = strategy.filter(|_| relation.is_ordered_by(order.id)) else { return };

            let cost = if (*root).tuple_fraction > 0.0 {
                CostSelector::STARTUP_COST
            } else {
                CostSelector::TOTAL_COST
            };
            let choose_path = |partition: *mut RelOptInfo| {
                let (paths, outer) = ((*partition).pathlist, std::ptr::null_mut());
                let sorted =
                    pg_sys::get_cheapest_path_for_pathkeys(paths, merge.pathkeys, outer, cost, false);
                let arena = relation.level.arena;
                arena.wrap(sorted).unwrap_or_else(|| arena.wrap_non_null((*partition).cheapest_total_path))
            };
            let partitions =
                std::slice::from_raw_parts(fields.part_rels, fields.nparts as usize).iter().copied();
            let live = partitions.filter(|&it| !it.is_null() && !pg_sys::is_dummy_rel(it));
            let mut inputs = Vec::from_iter(live.map(choose_path));
            if strategy == Strategy::Greater {
                inputs.reverse();
            }
            let (inputs, none) = (make_list(&inputs), std::ptr::null_mut());
            let append = pg_sys::create_append_path(
                root,
                relation.raw,
                #[cfg(before_pg19)]
                inputs,
                #[cfg(before_pg19)]
                none,
                #[cfg(not(before_pg19))]
                pg_sys::AppendPathInput {
                    subpaths: inputs,
                    partial_subpaths: none,
                    child_append_relid_sets: none,
                },
                merge.pathkeys,
                none.cast(),
                0,
                false,
                -1.0,
            );
            (*append).path.pathtarget = merge.pathtarget;
            *self.slot = append.cast();
        }
    }
}
