//! Whether a server can generate IDs, allowing a copy of a server to do so, and the repair of their times.

use crate::postgres::call::row::Row;
use crate::postgres::call::sql_function;
use crate::runtime::generator;
use crate::runtime::generator::status::{HealthColumns, HealthRow};

sql_function! {
    fn snowflake_health(; layout) -> Row<HealthColumns> {
        Ok(Row(HealthRow::new(layout).into()))
    }

    fn snowflake_confirm_node() -> () {
        generator::confirm_node()
    }

    fn snowflake_repair_clock() -> () {
        generator::repair_clock()
    }
}
