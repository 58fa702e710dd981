//! Keeps the servers of a Citus cluster from generating IDs with one node.
//!
//! Citus copies column defaults, function definitions, `ALTER DATABASE`, `ALTER ROLE` and optionally `SET LOCAL` to
//! every worker, so a node from any of those is the same on all of them. It does not copy configuration files. One
//! server can use such a node safely, and that is the coordinator, in its own clients' backends.

use std::ffi::CStr;

use crate::model::error::{Error, Result};
use crate::model::layout::Node;
use crate::postgres::citus;
use crate::postgres::process::settings::get_source;
use crate::runtime::settings::MACHINE_NAME;

/// The values of `pg_settings.source` that belong to one server. `ALTER SYSTEM` writes a configuration file.
const SERVER_SOURCES: [&str; 3] = ["default", "configuration file", "command line"];

/// Checks a node that is not leased. It comes from the settings if `is_configured`, and otherwise from the call.
pub fn check_node(node: Node, is_configured: bool) -> Result<()> {
    if !citus::is_task_backend() && !citus::is_worker() {
        return Ok(());
    }
    let origin = if is_configured {
        [MACHINE_NAME, c"pg_snowflake.datacenter"].into_iter().find_map(describe_shared_setting)
    } else {
        Some("The node is an argument of the call".into())
    };
    let Node { datacenter, machine } = node;
    origin.map_or(Ok(()), |origin| Err(Error::NodeSharedByCitus { datacenter, machine, origin }))
}

/// Returns `None` if the setting comes from this server's own configuration.
fn describe_shared_setting(name: &CStr) -> Option<String> {
    let source = get_source(name).filter(|source| !SERVER_SOURCES.contains(&source.as_str()))?;
    Some(format!("Setting {} has the source \"{source}\"", name.to_string_lossy()))
}
