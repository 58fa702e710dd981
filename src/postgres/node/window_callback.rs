//! A callback for a query level that has no table, such as one over a `UNION ALL` or a `security_barrier` view.
//!
//! A level's conditions can be changed only between constant folding and `deconstruct_jointree`, and the only hook in
//! that interval is `get_relation_info_hook`. For the tables of such a level it runs later, as `set_rel_pathlist_hook`
//! does, when equivalence classes and path keys hold copies of the conditions. `planner_hook` runs before views are
//! merged and functions are inlined, and not at all for the query that loads the library.
//!
//! But `subquery_planner` folds the offsets of window clauses just after the conditions, and `select_active_windows`
//! ignores a clause that nothing uses. So a dummy clause whose offset calls a function on placeholders makes the
//! planner call that function's support function at the right time.

use pgrx::pg_sys::{self, CaseTestExpr, WindowClause};

use super::node_ref::NodeRef;
use super::query::QueryLevel;

/// A type modifier that the parser never gives a `CaseTestExpr`, which it also uses in casts of arrays.
const PLACEHOLDER_TYPMOD: i32 = i32::MIN;

/// Real window clauses are numbered from 1.
fn is_requested(level: QueryLevel) -> bool {
    level.get_query().windowClause().filter_type::<WindowClause>().last().is_some_and(|it| it.winref == 0)
}

/// Adds the dummy clause, unless `level` has it. `call` must have an argument and a support function.
pub fn request<'plan>(level: QueryLevel<'plan>, call: NodeRef<'plan>) {
    if is_requested(level) {
        return;
    }
    let call = call.copy();
    for slot in call.list_argument_slots() {
        let fields = (slot.get().get_type(), PLACEHOLDER_TYPMOD);
        slot.set(level.arena.make_node(|it: &mut CaseTestExpr| (it.typeId, it.typeMod) = fields));
    }
    let window = level.arena.make_node(|it: &mut WindowClause| it.startOffset = call.as_ptr());
    let query = level.get_query().as_node().as_ptr::<pg_sys::Query>();
    // SAFETY: it is a list of such nodes, in the planner's copy of the query.
    unsafe { (*query).windowClause = pg_sys::lappend((*query).windowClause, window.as_ptr()) };
}

/// Returns whether `call` is that of the dummy clause, and removes the clause if so.
pub fn accept(level: QueryLevel, call: NodeRef) -> bool {
    let argument = call.list_arguments().first().and_then(|it| it.cast::<CaseTestExpr>());
    let is_callback = argument.is_some_and(|it| it.typeMod == PLACEHOLDER_TYPMOD) && is_requested(level);
    if is_callback {
        let query = level.get_query().as_node().as_ptr::<pg_sys::Query>();
        // SAFETY: the list is not empty. `list_truncate` frees nothing, so the planner's loop over it can end.
        unsafe {
            let windows = (*query).windowClause;
            (*query).windowClause = pg_sys::list_truncate(windows, (*windows).length - 1);
        }
    }
    is_callback
}
