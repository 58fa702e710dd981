//! IDs for existing rows.

use pgrx::pg_sys::Oid;

use crate::model::backdate::{PreviousRow, backdate_row};
use crate::model::layout::{Generator, Node};
use crate::model::time::WallTime;
use crate::planner::column::Column;
use crate::planner::column::existing_ids::TableWindow;
use crate::postgres::call::datum::Name;
use crate::postgres::call::sql_function;
use crate::postgres::call::window::WindowState;

sql_function! {
    fn snowflake_backdate(previous: WindowState<PreviousRow>, at: WallTime, datacenter: i32, machine: i32; layout) -> i64 {
        backdate_row(previous.0, &Generator::new(layout, Node { datacenter, machine })?, at, |_, _| Ok(None))
    }

    fn snowflake_backdate_in_table(
        window: WindowState<TableWindow>, at: WallTime, datacenter: i32, machine: i32, rel: Oid, col: Name; layout
    ) -> i64 {
        let column = Column::resolve(rel, col.0)?;
        let generator = Generator::new(layout, Node { datacenter, machine })?;
        let window = match window.0 {
            Some(window) => window,
            empty => empty.insert(TableWindow::start(column, &generator)?),
        };
        window.backdate_row(column, &generator, at)
    }
}
