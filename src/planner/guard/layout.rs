//! Rejects a decoder, or a comparison with `snowflake_min` or `snowflake_max`, in a layout other than the column's.

use pgrx::pg_sys;

use super::checks::{CHECK_LAYOUT, make_check};
use super::context::Guard;
use super::folded_bounds;
use crate::model::error::Result;
use crate::planner::column::IdColumn;
use crate::planner::comparison::Comparison;
use crate::planner::functions::{self, Function};
use crate::planner::scope::Origin;
use crate::postgres::node::NodeRef;

impl<'plan> Guard<'plan> {
    /// Checks the layout, the optional second argument of `call`. One that is not a constant is checked at execution.
    pub fn check_call_layout(&self, call: NodeRef<'plan>, columns: &[IdColumn]) -> Result<()> {
        let slot = call.list_argument_slots().get(1).copied();
        if let Some(layout) = functions::read_constant_layout(slot.map(|slot| slot.get())) {
            return columns.iter().try_for_each(|column| column.check_layout(layout));
        }
        if let Some(slot) = slot
            .filter(|slot| !self.has_paths && Function::from_call(slot.get()) != Some(Function::CheckLayout))
        {
            for &column in columns {
                slot.set(make_check(CHECK_LAYOUT, &[slot.get()], call, column)?);
            }
        }
        Ok(())
    }

    pub fn check_bound_layout(&self, comparison: Comparison<'plan>) -> Result<()> {
        let bound = comparison.bound.get();
        if bound.get_type() != pg_sys::INT8OID {
            return Ok(());
        }
        for origin in self.scope.trace_value(bound) {
            let Origin::Expression(expression, _) = origin else { continue };
            let find_columns = || self.scope.find_id_columns(comparison.value.get());
            if Function::from_call(expression) == Some(Function::KeyBound) {
                self.check_call_layout(expression, &find_columns())?;
            } else if let layouts @ [layout, ..] = &folded_bounds::find_layouts(expression)[..] {
                let mut mismatches = find_columns().into_iter().filter(|it| !layouts.contains(&it.layout));
                mismatches.try_for_each(|column| column.check_layout(*layout))?;
            }
        }
        Ok(())
    }
}
