//! Lets a plan assume that a column has no legacy key, and verifies that at each execution.
//!
//! Such a plan has no guard, so it is the plan that the query would have anyway. The assumption is stored among the
//! plan's dependencies, which a cached plan keeps, as an item that matches no system cache.

use pgrx::pg_sys::PlanInvalItem;

use crate::model::error::{Error, Result};
use crate::planner::column::legacy_keys::LegacyKeys;
use crate::planner::column::{Column, IdColumn};
use crate::postgres::catalog::invalidation;
use crate::postgres::node::{NodeList, QueryLevel};

/// Column `n` is stored as this cache ID minus `n`. Real cache IDs are not negative.
const BASE_CACHE_ID: i32 = -0x5F_0000;

fn list_assumptions(dependencies: NodeList) -> impl Iterator<Item = Column> {
    dependencies.filter_type::<PlanInvalItem>().filter_map(|item| {
        let number = i16::try_from(BASE_CACHE_ID.checked_sub(item.cacheId)?).ok()?;
        Some(Column { table: item.hashValue.into(), number })
    })
}

/// As [`IdColumn::find_legacy_keys`]. If there are none, the plan depends on that.
pub fn find_legacy_keys(level: QueryLevel, id_column: IdColumn, is_exhaustive: bool) -> LegacyKeys {
    let column = id_column.column;
    if list_assumptions(level.list_dependencies()).any(|assumed| assumed == column) {
        return LegacyKeys::Absent;
    }
    let legacy_keys = id_column.find_legacy_keys(is_exhaustive);
    if let LegacyKeys::Absent = legacy_keys {
        level.add_dependency(BASE_CACHE_ID - i32::from(column.number), column.table.to_u32());
    }
    legacy_keys
}

pub fn verify_assumptions(dependencies: NodeList) -> Result<()> {
    for column in list_assumptions(dependencies).filter_map(Column::with_layout) {
        if !matches!(column.find_legacy_keys(true), LegacyKeys::Absent) {
            invalidation::reset_plan_cache();
            return Err(Error::LegacyKeyAdded(column.column.get_name()));
        }
    }
    Ok(())
}
