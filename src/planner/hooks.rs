//! Runs the guards and the time rewrite on each query level that needs them.
//!
//! A support function sees only the call, and not the comparison or `ORDER BY` around it. But it loads the library
//! during constant folding, which is early enough to install the hooks for the same query.
//!
//! If a level has a decoder only in a subquery in `FROM`, the planner reaches the decoder after it has distributed the
//! level's conditions. So the guards run again when a level's paths are complete, where they can change less.

use super::guard::{assumption, folded_bounds, walker};
use super::time;
use crate::model::error::Result;
use crate::model::layout::Layout;
use crate::postgres::node::hooks::{self, Callbacks};
use crate::postgres::node::support::{IsFolded, SimplifyRequest};
use crate::postgres::node::{QueryLevel, window_callback};
use crate::runtime::settings;

pub(super) fn install_hooks() {
    hooks::install(&Callbacks {
        before_paths: |level| if is_relevant(level) { guard_and_rewrite(level) } else { Ok(()) },
        after_scan_paths: |relation| {
            if is_rewritten(relation.level) && !relation.is_empty() {
                time::paths::add_paths(relation);
            }
        },
        estimate_statistics: time::statistics::estimate_statistics,
        after_paths: finish_level,
        before_execution: assumption::verify_assumptions,
    });
}

/// False for a plan that calls no extension's function, as most do not.
fn is_relevant(level: QueryLevel) -> bool {
    !level.list_dependencies().is_empty() || folded_bounds::has_bounds()
}

fn is_rewritten(level: QueryLevel) -> bool {
    is_relevant(level) && settings::is_time_rewrite_enabled()
}

fn guard_and_rewrite(level: QueryLevel) -> Result<()> {
    walker::guard_level(level, false)?;
    if settings::is_time_rewrite_enabled() {
        time::filters::rewrite_level(level);
    }
    Ok(())
}

fn finish_level(level: QueryLevel) -> Result<()> {
    if is_rewritten(level) {
        time::paths::finish_level(level);
    }
    if is_relevant(level) && !level.reads_only_tables() { walker::guard_level(level, true) } else { Ok(()) }
}

/// The support function of the decoders, `snowflake_min` and `snowflake_max`.
pub fn register_call(request: SimplifyRequest) -> Result<()> {
    let Some(level) = request.level else { return Ok(()) };
    install_hooks();
    if window_callback::accept(level, request.call) {
        // Merging a view may have added a table since the request.
        return if level.has_table() { Ok(()) } else { guard_and_rewrite(level) };
    }
    // The rewrite may remove the call, and `REVOKE` must still invalidate the plan. `is_relevant` relies on this too.
    level.add_function_dependency(request.function);
    // An outer level that is still being folded may have a condition on this call's result.
    std::iter::successors(Some(level), |level| level.get_parent())
        .filter(|level| level.is_being_folded() && !level.has_table())
        .for_each(|level| window_callback::request(level, request.call));
    Ok(())
}

/// Records the result of `snowflake_min` or `snowflake_max` if the planner is folding the call.
pub type BoundRecorder = IsFolded;

impl BoundRecorder {
    /// Returns `key`.
    #[inline(always)]
    pub fn record(self, key: i64, layout: &Layout) -> i64 {
        if self.0 {
            install_hooks();
            folded_bounds::record_bound(key, *layout);
        }
        key
    }
}
