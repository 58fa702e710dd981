//! Guards `snowflake_between`, which the planner would inline into a range of IDs before the guards run.

use pgrx::pg_sys::BoolExprType::AND_EXPR;

use super::column::legacy_keys::LegacyKeys;
use super::guard::assumption;
use super::scope::Scope;
use super::{functions, hooks};
use crate::postgres::node::support::{self, SimplifyRequest};
use crate::postgres::node::{NodeRef, Strategy, function, list_types};

/// Replaces the call with two comparisons of `snowflake_time`, unless it is known to need no guard.
pub fn expand_call(request: SimplifyRequest) -> Option<NodeRef> {
    let level = request.level.filter(|level| level.is_being_folded() && !support::is_restoring())?;
    let [id, from, to, ref layout @ ..] = request.call.list_arguments()[..] else { return None };
    functions::can_replace_call(level, request.function).then_some(())?;
    let constant_layout = functions::read_constant_layout(layout.first().copied());
    let needs_guard = Scope::Planned(level).find_id_columns(id).into_iter().any(|column| {
        hooks::install_hooks();
        constant_layout != Some(column.layout)
            || !matches!(assumption::find_legacy_keys(level, column, false), LegacyKeys::Absent)
    });
    // `convert_EXISTS_to_ANY` folds a subquery's condition with the root of the outer level, after it has planned the
    // subquery once. The columns that were found above are then the wrong ones.
    let may_be_in_subquery =
        level.get_query().hasSubLinks && !level.list_subplans().is_empty() && id.is_repeatable();
    (needs_guard || may_be_in_subquery).then_some(())?;

    let (arguments, schema) = ([&[id], layout].concat(), function::get_schema(request.function));
    let decoder = function::find_function(schema, c"snowflake_time", &list_types(&arguments))?;
    let time = level.arena.make_call(decoder, &arguments);
    let conditions = [(Strategy::GreaterEqual, from), (Strategy::Less, to)]
        .map(|(strategy, bound)| time.copy().make_comparison(strategy, bound, false));
    level.add_function_dependency(request.function);
    Some(level.fold_constants(level.arena.make_connective(AND_EXPR, &conditions)))
}
