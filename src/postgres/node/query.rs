//! One level of the query that is being planned. The planner has its own copy of the query, which may be changed.

use std::ffi::CStr;

use pgrx::pg_sys::{self, FromExpr, JoinExpr, Oid, PlannerInfo, Query, RangeTblEntry};

use super::build::make_list;
use super::node_ref::{Arena, NodeList, NodeRef, View};
use crate::postgres::catalog::relation::Relation;

/// A `PlannerInfo` with its `PlannerGlobal`, `Query` and join tree.
#[derive(Clone, Copy)]
pub struct QueryLevel<'plan> {
    pub(super) root: *mut PlannerInfo,
    pub arena: Arena<'plan>,
}

/// Defines getters for lists of nodes in `PlannerInfo` and `PlannerGlobal`.
macro_rules! list_getters {
    ($($name:ident: $owner:ident.$field:ident),*) => {$(
        pub fn $name(self) -> NodeList<'plan> {
            // SAFETY: the field is one of the planner's lists of nodes.
            unsafe { self.arena.wrap_list(self.$owner().$field) }
        }
    )*};
}

impl<'plan> QueryLevel<'plan> {
    /// `None` for the dummy roots with which PostgreSQL plans an expression or an index build.
    ///
    /// # Safety
    /// `root` must be null or the planner's.
    pub(super) unsafe fn new(arena: Arena<'plan>, root: *mut PlannerInfo) -> Option<Self> {
        // SAFETY: guaranteed by the caller.
        let query = unsafe { root.as_ref().filter(|root| !root.glob.is_null())?.parse.as_ref()? };
        (!query.jointree.is_null()).then_some(Self { root, arena })
    }

    fn get_root(&self) -> &PlannerInfo {
        // SAFETY: `new` checked the pointer. Callers copy a field before any call that could change it.
        unsafe { &*self.root }
    }

    fn get_global(&self) -> &pg_sys::PlannerGlobal {
        // SAFETY: as above.
        unsafe { &*self.get_root().glob }
    }

    list_getters!(
        list_append_relations: get_root.append_rel_list, list_init_plans: get_root.init_plans,
        list_outer_references: get_root.plan_params, list_dependencies: get_global.invalItems,
        list_subplans: get_global.subplans, list_subplan_roots: get_global.subroots
    );

    pub fn get_query(self) -> View<'plan, Query> {
        // SAFETY: `new` checked the pointer.
        unsafe { self.arena.wrap_non_null(self.get_root().parse) }.cast().expect("a root has a Query")
    }

    pub fn get_parent(self) -> Option<Self> {
        // SAFETY: the pointer is null or the planner's.
        unsafe { Self::new(self.arena, self.get_root().parent_root) }
    }

    /// The level that the subplan with this ID was planned from.
    pub fn find_subplan_level(self, plan_id: i32) -> Option<Self> {
        // SAFETY: the list holds the planner's roots.
        unsafe { Self::new(self.arena, self.list_subplan_roots().get(plan_id)?.as_ptr()) }
    }

    /// Whether the planner is still preprocessing the level's expressions.
    pub fn is_being_folded(self) -> bool {
        self.get_root().processed_tlist.is_null() && self.get_root().simple_rel_array.is_null()
    }

    /// False only if a scan of the range table entry with this index can reach no default partition.
    pub fn may_have_default_partition(self, index: i32) -> bool {
        let entry = self.get_query().get_range_table_entry(index);
        let Some(entry) = entry.filter(|it| it.rtekind == pg_sys::RTEKind::RTE_RELATION) else { return true };
        if !entry.inh || entry.relkind as u8 != pg_sys::RELKIND_PARTITIONED_TABLE {
            return false;
        }
        let Some(table) = Relation::open(entry.relid, pg_sys::NoLock) else { return true };
        // SAFETY: the query has locked the table. The planner's directory keeps the first descriptor that it returns,
        // so a concurrent `ATTACH PARTITION` cannot add to the plan. `is_leaf` has an element for each partition.
        unsafe {
            let global = self.get_root().glob;
            if (*global).partition_directory.is_null() {
                (*global).partition_directory =
                    pg_sys::CreatePartitionDirectory(pg_sys::CurrentMemoryContext, true);
            }
            let partitions = &*pg_sys::PartitionDirectoryLookup((*global).partition_directory, table.raw());
            partitions.boundinfo.as_ref().is_some_and(|bounds| bounds.default_index >= 0)
                || (0..partitions.nparts as usize).any(|index| !*partitions.is_leaf.add(index))
        }
    }

    pub fn fold_constants(self, expression: NodeRef<'plan>) -> NodeRef<'plan> {
        // SAFETY: the root is the planner's, and the result is a node.
        unsafe { self.arena.wrap_non_null(pg_sys::eval_const_expressions(self.root, expression.as_ptr())) }
    }

    /// Makes the plan cache replan the statement when another role executes it.
    pub fn add_role_dependency(self) {
        // SAFETY: `new` checked the pointer.
        unsafe { (*self.get_root().glob).dependsOnRole = true }
    }

    pub fn add_function_dependency(self, function: Oid) {
        // SAFETY: the root is the planner's.
        unsafe { pg_sys::record_plan_function_dependency(self.root, function) }
    }

    pub fn add_table_dependency(self, table: Oid) {
        let global = self.get_root().glob;
        // SAFETY: `new` checked the pointer, and it is a list of OIDs.
        unsafe { (*global).relationOids = pg_sys::list_append_unique_oid((*global).relationOids, table) }
    }

    pub fn add_dependency(self, cache_id: i32, hash: u32) {
        let initialize = |it: &mut pg_sys::PlanInvalItem| (it.cacheId, it.hashValue) = (cache_id, hash);
        let (global, item) = (self.get_root().glob, self.arena.make_node(initialize));
        // SAFETY: `new` checked the pointer, and it is a list of such nodes.
        unsafe { (*global).invalItems = pg_sys::lappend((*global).invalItems, item.as_ptr()) }
    }
}

impl<'plan> View<'plan, Query> {
    pub fn get_range_table_entry(&self, index: i32) -> Option<View<'plan, RangeTblEntry>> {
        self.rtable().get(index)?.cast()
    }

    /// The query of the CTE that `entry` refers to, if this level defines it.
    pub fn find_cte_query(&self, entry: &View<RangeTblEntry>) -> Option<NodeRef<'plan>> {
        (entry.rtekind == pg_sys::RTEKind::RTE_CTE).then_some(())?;
        // SAFETY: both names are C strings.
        let is_match = |name| unsafe { CStr::from_ptr(name) == CStr::from_ptr(entry.ctename) };
        self.cteList().filter_type::<pg_sys::CommonTableExpr>().find(|cte| is_match(cte.ctename))?.ctequery()
    }

    /// The select list, with the grouping expressions that PostgreSQL 18 replaces with references.
    pub fn list_expanded_targets(&self) -> NodeList<'plan> {
        // SAFETY: the select list is a list of nodes, and so is the copy.
        unsafe {
            let (query, targets) = (self.as_node(), self.targetList);
            #[cfg(not(before_pg18))]
            let targets = pg_sys::flatten_group_exprs(std::ptr::null_mut(), query.as_ptr(), targets.cast());
            query.arena.wrap_list(targets)
        }
    }
}

impl NodeRef<'_> {
    /// Passes `rewrite` each list of conditions in this `FromExpr`, `JoinExpr` or `RangeTblEntry`, and stores the list
    /// that it returns. It panics if the planner has not yet converted the conditions to lists.
    pub fn replace_conditions(self, rewrite: impl Fn(&[Self]) -> Vec<Self>) {
        // SAFETY: each pointer is to a field or cell that holds conditions, and the tag identifies the struct.
        unsafe {
            let replace = |list: *mut *mut pg_sys::List| {
                *list = make_list(&rewrite(&Vec::from_iter(self.arena.wrap_list(*list))));
            };
            if self.cast::<FromExpr>().is_some() {
                replace((&raw mut (*self.as_ptr::<FromExpr>()).quals).cast());
            } else if self.cast::<JoinExpr>().is_some() {
                replace((&raw mut (*self.as_ptr::<JoinExpr>()).quals).cast());
            } else if let Some(entry) = self.cast::<RangeTblEntry>() {
                entry.securityQuals().list_cells().for_each(|policy| replace(policy.cast()));
            }
        }
    }
}
