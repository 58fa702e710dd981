//! The functions that only earlier releases declare. `pg_upgrade`, a database that has not been updated, and the
//! restore of a dump of 0.1.0 all need their symbols.

use serde_json::json;

use crate::model::encoding::cipher::Secret;
use crate::model::layout::Layout;
use crate::model::layout::text::PRESETS;
use crate::model::time::WallTime;
use crate::postgres::call::row::Rows;
use crate::postgres::call::sql_function;
use crate::runtime::generator::status::{StatusRow, list_status_rows};
use crate::runtime::keys;

sql_function! {
    fn snowflake_status_json() -> String {
        let to_json = |StatusRow { layout, last_id, high_water_mark, wait_count, .. }| {
            json!({"layout": layout.to_string(), "last_id": last_id, "mark_ms": high_water_mark.0, "waits": wait_count})
        };
        Ok(json!(list_status_rows().into_iter().map(to_json).collect::<Vec<_>>()).to_string())
    }

    fn snowflake_generators() -> Rows<(Layout, Option<i64>, WallTime, i64)> {
        let to_row = |row: StatusRow| (row.layout, row.last_id, row.high_water_mark, row.wait_count);
        Ok(Rows(list_status_rows().into_iter().map(to_row).collect()))
    }

    fn snowflake_random_secret() -> Secret {
        keys::generate_secret()
    }

    fn snowflake_preset_names() -> String {
        Ok(json!(PRESETS.map(|(name, _)| name)).to_string())
    }
}
