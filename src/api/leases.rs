//! What the registry in `sql/leases` needs from Rust: its recovery policy, and server state that SQL does not expose.

use serde_json::json;

use crate::model::error::Error;
use crate::model::lease::recovery::{self, NodeRecord};
use crate::model::time::WallTime;
use crate::postgres::call::datum::Text;
use crate::postgres::call::sql_function;
use crate::postgres::catalog::extension;
use crate::postgres::process::{lock, server, session};

sql_function! {
    fn snowflake_plan_recovery(nodes: Text<'call>, now: WallTime, last_change: WallTime) -> String {
        let nodes: Vec<NodeRecord> = serde_json::from_slice(nodes.0).map_err(|_| Error::UpdateRequired)?;
        Ok(json!(recovery::plan_recovery(&nodes, now, last_change)).to_string())
    }

    fn snowflake_server_lease_limit(age_ms: i64) -> i64 {
        Ok(recovery::compute_server_lease_limit(age_ms))
    }

    fn snowflake_recovery_margin(duration_ms: i64) -> i64 {
        Ok(recovery::compute_margin(duration_ms))
    }

    fn snowflake_in_transaction_block() -> bool {
        Ok(session::is_in_transaction_block())
    }

    fn snowflake_is_commit_replicated() -> bool {
        Ok(session::is_last_commit_replicated())
    }

    fn snowflake_is_disconnect_requested() -> bool {
        Ok(server::is_shutting_down() || lock::is_database_locked(extension::get_database_oid()))
    }

    fn snowflake_promoted_at() -> Option<WallTime> {
        Ok(server::get_recovery_end())
    }

    fn snowflake_storage_identity() -> String {
        Ok(server::get_storage_identity())
    }
}
