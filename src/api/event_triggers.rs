//! The event triggers that check users' DDL.

use crate::ddl::{default_change, object_hook};
use crate::postgres::call::drop_command::DropTargets;
use crate::postgres::call::sql_function;

sql_function! {
    fn snowflake_guard_foreign_keys() -> () {
        object_hook::start_command();
        Ok(())
    }

    fn snowflake_guard_drop(targets: DropTargets) -> () {
        object_hook::start_drop_command(targets.0);
        Ok(())
    }

    fn snowflake_guard_layouts() -> () {
        default_change::finish_command()
    }
}
