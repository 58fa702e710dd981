//! The state of one pass of the guards over a query level.

use std::cell::RefCell;

use super::assumption;
use crate::planner::column::legacy_keys::LegacyKeys;
use crate::planner::column::{Column, IdColumn};
use crate::planner::scope::Scope;
use crate::postgres::node::QueryLevel;

pub struct Guard<'plan> {
    pub level: QueryLevel<'plan>,
    pub scope: Scope<'plan>,
    /// Whether the planner has already built its paths for this level.
    pub has_paths: bool,
    pub probe_cache: RefCell<Vec<(Column, LegacyKeys)>>,
}

/// Where in its query level an expression is.
#[derive(Clone, Copy)]
pub struct Position {
    /// In `WHERE`, `ON` or a policy, where it can become an index condition.
    pub is_filter: bool,
    /// Evaluated for each group, and not for each row.
    pub is_grouped: bool,
    /// Whether a change to the expression reaches the plan.
    pub is_mutable: bool,
}

impl Guard<'_> {
    pub fn find_legacy_keys(&self, column: IdColumn, is_exhaustive: bool) -> LegacyKeys {
        let cached = self.probe_cache.borrow().iter().rfind(|it| it.0 == column.column).map(|it| it.1);
        cached.filter(|_| !is_exhaustive).unwrap_or_else(|| {
            let legacy_keys = assumption::find_legacy_keys(self.level, column, is_exhaustive);
            self.probe_cache.borrow_mut().push((column.column, legacy_keys));
            legacy_keys
        })
    }
}
