//! Installs the planner and executor hooks, which call the previous hook and then one of the [`Callbacks`].

use std::ffi::{c_int, c_void};
use std::slice;

use pgrx::pg_sys::RTEKind::RTE_RELATION;
use pgrx::pg_sys::{self, Oid, PlannerInfo, QueryDesc, RelOptInfo, UpperRelationKind};
#[cfg(not(before_pg19))]
use pgrx::pg_sys::{
    build_simple_rel_hook as relation_info_hook, build_simple_rel_hook_type as relation_info_hook_type,
};
#[cfg(before_pg19)]
use pgrx::pg_sys::{
    get_relation_info_hook as relation_info_hook, get_relation_info_hook_type as relation_info_hook_type,
};

use super::node_ref::{Arena, NodeList, NodeRef};
use super::query::QueryLevel;
use super::relation::BaseRelation;
use super::statistics::ColumnStatistics;
use crate::model::error::Result;
use crate::postgres::backend_local::BackendLocal;
use crate::postgres::{call, unguarded};

pub struct Callbacks {
    /// Runs when the planner looks up a level's first table. Its expressions are folded and its views are merged, but
    /// its conditions have not been distributed to its tables.
    pub before_paths: fn(QueryLevel) -> Result<()>,
    /// Runs when the paths of a relation in `FROM`, or of a partition, have been built.
    pub after_scan_paths: fn(BaseRelation),
    /// Runs when the planner needs the statistics of an expression that was passed to `request_statistics`.
    pub estimate_statistics: for<'plan> fn(BaseRelation<'plan>, NodeRef<'plan>) -> Option<ColumnStatistics>,
    /// Runs when a level's paths are complete.
    pub after_paths: fn(QueryLevel) -> Result<()>,
    /// Runs before a plan is executed, with its `invalItems` if it has any, and its snapshot.
    pub before_execution: fn(NodeList) -> Result<()>,
}

/// The callbacks, and the hooks that were installed before.
#[derive(Clone, Copy)]
struct Hooks {
    callbacks: &'static Callbacks,
    relation_info: relation_info_hook_type,
    scan_paths: pg_sys::set_rel_pathlist_hook_type,
    index_statistics: pg_sys::get_index_stats_hook_type,
    upper_paths: pg_sys::create_upper_paths_hook_type,
    executor_start: pg_sys::ExecutorStart_hook_type,
}

static HOOKS: BackendLocal<Option<Hooks>> = BackendLocal::new(None);

/// Only the first call has an effect.
pub fn install(callbacks: &'static Callbacks) {
    if HOOKS.get().is_none() {
        // SAFETY: only this thread uses the variables, and a library is never unloaded.
        HOOKS.set(Some(unsafe {
            Hooks {
                callbacks,
                relation_info: (&raw mut relation_info_hook).replace(Some(on_relation_info)),
                scan_paths: (&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(on_scan_paths)),
                index_statistics: (&raw mut pg_sys::get_index_stats_hook).replace(Some(on_index_statistics)),
                upper_paths: (&raw mut pg_sys::create_upper_paths_hook).replace(Some(on_upper_paths)),
                executor_start: (&raw mut pg_sys::ExecutorStart_hook).replace(Some(on_executor_start)),
            }
        }));
    }
}

/// PostgreSQL 19 calls it for every relation in `FROM`, and earlier versions only for a table.
unsafe extern "C-unwind" fn on_relation_info(
    root: *mut PlannerInfo,
    #[cfg(before_pg19)] oid: Oid,
    #[cfg(before_pg19)] inherits: bool,
    table: *mut RelOptInfo,
    #[cfg(not(before_pg19))] entry: *mut pg_sys::RangeTblEntry,
) {
    let Some(hooks) = HOOKS.get() else { return };
    // SAFETY: the arguments are the planner's, and this frame holds nothing that needs dropping. The array has that
    // many entries, each null or a relation.
    unsafe {
        hooks.relation_info.inspect(|previous| {
            cfg_select! {
                before_pg19 => previous(root, oid, inherits, table),
                _ => previous(root, table, entry),
            }
        });
        let relations = slice::from_raw_parts((*root).simple_rel_array, (*root).simple_rel_array_size as _);
        if (*table).reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL
            && (*table).rtekind == RTE_RELATION
            && !relations.iter().any(|&it| !it.is_null() && it != table && (*it).rtekind == RTE_RELATION)
            && let Some(level) = QueryLevel::new(Arena::new(), root)
        {
            call::run_hook(|| (hooks.callbacks.before_paths)(level));
        }
    }
}

unsafe extern "C-unwind" fn on_scan_paths(
    root: *mut PlannerInfo,
    raw: *mut RelOptInfo,
    index: pg_sys::Index,
    entry: *mut pg_sys::RangeTblEntry,
) {
    let Some(hooks) = HOOKS.get() else { return };
    // SAFETY: the arguments are the planner's, and this frame holds nothing that needs dropping.
    unsafe {
        hooks.scan_paths.inspect(|previous| previous(root, raw, index, entry));
        if let Some(level) = QueryLevel::new(Arena::new(), root) {
            call::run_hook(|| {
                (hooks.callbacks.after_scan_paths)(BaseRelation { raw, level });
                Ok(())
            });
        }
    }
}

unsafe extern "C-unwind" fn on_index_statistics(
    root: *mut PlannerInfo,
    index: Oid,
    column: i16,
    variable: *mut pg_sys::VariableStatData,
) -> bool {
    let Some(hooks) = HOOKS.get() else { return false };
    // SAFETY: the arguments are the planner's, and this frame holds nothing that needs dropping. For an index with no
    // OID, the caller is `examine_variable`, which has set the relation and the expression.
    unsafe {
        let Some(level) = QueryLevel::new(Arena::new(), root).filter(|_| index == pg_sys::InvalidOid) else {
            return hooks.index_statistics.is_some_and(|previous| previous(root, index, column, variable));
        };
        call::run_hook(|| {
            let (relation, expression) =
                (BaseRelation { raw: (*variable).rel, level }, level.arena.wrap_non_null((*variable).var));
            if let Some(statistics) = (hooks.callbacks.estimate_statistics)(relation, expression) {
                statistics.store(&mut *variable);
            }
            Ok(())
        });
    }
    true
}

unsafe extern "C-unwind" fn on_upper_paths(
    root: *mut PlannerInfo,
    stage: UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: *mut c_void,
) {
    let Some(hooks) = HOOKS.get() else { return };
    // SAFETY: the arguments are the planner's, and this frame holds nothing that needs dropping.
    unsafe {
        hooks.upper_paths.inspect(|previous| previous(root, stage, input, output, extra));
        if stage == UpperRelationKind::UPPERREL_FINAL
            && let Some(level) = QueryLevel::new(Arena::new(), root)
        {
            call::run_hook(|| (hooks.callbacks.after_paths)(level));
        }
    }
}

unsafe extern "C-unwind" fn on_executor_start(query: *mut QueryDesc, flags: c_int) {
    let Some(hooks) = HOOKS.get() else { return };
    // SAFETY: the arguments are the executor's, and this frame holds nothing that needs dropping.
    unsafe {
        hooks.executor_start.unwrap_or(unguarded::standard_ExecutorStart)(query, flags);
        let dependencies = Arena::new().wrap_list((*(*query).plannedstmt).invalItems);
        if !dependencies.is_empty() && flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as c_int == 0 {
            call::run_hook(|| (hooks.callbacks.before_execution)(dependencies));
        }
    }
}

#[cfg(any(test, feature = "pg_test"))]
#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    use super::{BackendLocal, PlannerInfo, RelOptInfo};

    #[pg_test]
    fn the_previous_relation_info_hook_is_called() {
        static CALL_COUNT: BackendLocal<u32> = BackendLocal::new(0);
        extern "C-unwind" fn count_call(
            _: *mut PlannerInfo,
            #[cfg(before_pg19)] _: pg_sys::Oid,
            #[cfg(before_pg19)] _: bool,
            _: *mut RelOptInfo,
            #[cfg(not(before_pg19))] _: *mut pg_sys::RangeTblEntry,
        ) {
            CALL_COUNT.set(CALL_COUNT.get() + 1);
        }
        Spi::run("CREATE TABLE t (id bigint)").unwrap();
        // SAFETY: only this thread uses the hook, and no other test uses this connection.
        unsafe { super::relation_info_hook = Some(count_call) };

        let plan = Spi::explain("SELECT FROM t WHERE snowflake_time(id) > '2026-01-01'").unwrap().0;
        assert!(plan.to_string().contains("id >= "), "{plan}");
        assert_eq!(CALL_COUNT.get(), 1);
    }
}
