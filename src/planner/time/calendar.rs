//! Turns a bound on a calendar function of a time, such as `date_trunc('day', time)`, into a bound on the time.
//!
//! The new bound is computed when the plan runs, since it can depend on `TimeZone`.

use pgrx::pg_sys::{self, ANYOID, BOOLOID, DATEOID, FuncExpr, OIDOID, Oid, TIMESTAMPTZOID};

use crate::model::preimage;
use crate::planner::functions::find_executable_function;
use crate::postgres::calendar::{self, CalendarCall};
use crate::postgres::catalog::schema_cache::SchemaCache;
use crate::postgres::node::NodeRef;

/// A call of a calendar function.
pub struct Step<'plan> {
    function: Oid,
    arguments: Vec<NodeRef<'plan>>,
    input_index: usize,
}

/// Splits `value` into the calendar functions that it applies, outermost first, and the input of the innermost.
pub fn split_steps(mut value: NodeRef) -> (Vec<Step>, NodeRef) {
    let mut steps = Vec::new();
    while let Some(call) = value.cast::<FuncExpr>()
        && let Some(input_index) = calendar::find_input_index(call.funcid)
    {
        let arguments = value.list_arguments();
        value = arguments[input_index];
        steps.push(Step { function: call.funcid, arguments, input_index });
    }
    (steps, value)
}

impl<'plan> Step<'plan> {
    /// The cast that an operator applies to `value` to compare it with `bound`, if that depends on `TimeZone`.
    pub fn find_implicit_cast(value: NodeRef<'plan>, bound: NodeRef) -> Option<Self> {
        (bound.get_type() == TIMESTAMPTZOID && value.get_type() != TIMESTAMPTZOID).then_some(())?;
        let function = if value.get_type() == DATEOID {
            pg_sys::F_TIMESTAMPTZ_DATE
        } else {
            pg_sys::F_TIMESTAMPTZ_TIMESTAMP
        };
        Some(Self { function: function.into(), arguments: vec![value], input_index: 0 })
    }

    /// The arguments other than the time.
    pub fn list_options(&self) -> impl Iterator<Item = NodeRef<'plan>> {
        let arguments = self.arguments.iter().copied().enumerate();
        arguments.filter(|&(index, _)| index != self.input_index).map(|(_, argument)| argument)
    }

    /// Builds an inclusive bound on the input from `bound`, on the result. `decoder` is a call of `snowflake_time`.
    pub fn invert(
        &self,
        bound: NodeRef<'plan>,
        is_upper: bool,
        is_inclusive: bool,
        decoder: NodeRef,
    ) -> Option<NodeRef<'plan>> {
        let function =
            find_executable_function(decoder, c"invert_bound", &[BOOLOID, BOOLOID, OIDOID, ANYOID])?;
        let arena = bound.arena;
        let mut arguments = Vec::from_iter(self.list_options().map(NodeRef::copy));
        arguments.insert(self.input_index, bound);
        let flags =
            [arena.make_boolean(is_upper), arena.make_boolean(is_inclusive), arena.make_oid(self.function)];
        Some(arena.make_call(function, &[&flags, &arguments[..]].concat()))
    }
}

/// Evaluates the call that [`Step::invert`] builds. The planner evaluates it for each partition, so it is cached.
/// `None` if the call's arguments are invalid.
pub fn invert_bound(call: &CalendarCall, is_upper: bool, is_inclusive: bool) -> Option<i64> {
    static BOUNDS: SchemaCache<(Vec<u8>, bool, bool), Option<i64>> = SchemaCache::new();
    BOUNDS.get_or_compute((call.to_cache_key(), is_upper, is_inclusive), || {
        let (function, bound, gap) = (call.resolve()?, call.get_bound(), i64::from(!is_inclusive));
        Some(match is_upper {
            true => preimage::find_upper_bound(&function, bound.saturating_sub(gap)),
            false => preimage::find_lower_bound(&function, bound.saturating_add(gap)),
        })
    })
}
