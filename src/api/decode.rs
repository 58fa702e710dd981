//! Decoding IDs into their fields, and encoding timestamps as IDs.

use crate::model::layout::Node;
use crate::model::time::WallTime;
use crate::planner::hooks::BoundRecorder;
use crate::postgres::call::row::Row;
use crate::postgres::call::sql_function;

sql_function! {
    fn snowflake_decode(id: i64; layout) -> Row<(WallTime, i32, i32, i32)> {
        let fields = layout.decode(id)?;
        Ok(Row((fields.time, fields.node.datacenter, fields.node.machine, fields.sequence)))
    }

    fn snowflake_time(id: i64; layout) -> WallTime {
        Ok(layout.decode(id)?.time)
    }

    fn snowflake_datacenter(id: i64; layout) -> i32 {
        Ok(layout.decode(id)?.node.datacenter)
    }

    fn snowflake_machine(id: i64; layout) -> i32 {
        Ok(layout.decode(id)?.node.machine)
    }

    fn snowflake_sequence(id: i64; layout) -> i32 {
        Ok(layout.decode(id)?.sequence)
    }

    fn snowflake_make(at: WallTime, datacenter: i32, machine: i32, sequence: i32; layout) -> i64 {
        layout.encode(at, Node { datacenter, machine }, sequence)
    }

    fn snowflake_min(at: WallTime, recorder: BoundRecorder; layout) -> i64 {
        Ok(recorder.record(layout.min_id(at), layout))
    }

    fn snowflake_max(at: WallTime, recorder: BoundRecorder; layout) -> i64 {
        Ok(recorder.record(layout.max_id(at), layout))
    }
}
