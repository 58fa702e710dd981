//! Whether a column has legacy keys, and what is known of their age.

use super::probe::{Probe, ProbeResult, Unreadable};
use super::{Column, IdColumn};
use crate::model::error::Error;
use crate::model::layout::Layout;
use crate::model::time::WallTime;
use crate::postgres::backend_local::BackendLocal;
use crate::postgres::catalog::invalidation::{self, Command};
use crate::postgres::catalog::scan::Snapshot;
use crate::postgres::process::clock;
use crate::postgres::unguarded::GetCurrentTransactionStartTimestamp;

#[derive(Clone, Copy)]
pub enum LegacyKeys {
    Absent,
    /// They are all older than this time. That stays true whatever rows are later added or deleted.
    OlderThan(WallTime),
    /// The probe could not read every table.
    Unknown,
}

impl IdColumn {
    /// Probes the column's index. Unless `is_exhaustive`, it returns `Unknown` rather than do costly work.
    pub fn find_legacy_keys(self, is_exhaustive: bool) -> LegacyKeys {
        let probe = Probe { snapshot: Snapshot::Active, is_exhaustive };
        match probe.find_min_key(self.column, 0, self.layout.max_legacy_key()) {
            Ok(None) => LegacyKeys::Absent,
            Ok(Some(_)) => match self.find_first_id(&probe) {
                // Only a foreign table stops an exhaustive probe, and the transaction's start is a limit too.
                Err(Unreadable) if !is_exhaustive => LegacyKeys::Unknown,
                first_id => {
                    let fields = first_id.ok().flatten().and_then(|id| self.layout.decode(id).ok());
                    let first_id_ms = fields.map_or(i64::MAX, |fields| fields.time.0);
                    LegacyKeys::OlderThan(WallTime(first_id_ms.min(get_transaction_start().0)))
                }
            },
            Err(Unreadable) => LegacyKeys::Unknown,
        }
    }

    /// Whether the column holds a key above the legacy keys.
    pub fn has_id(self) -> bool {
        // The caller has just locked the table, and must see the rows of the transactions that it waited for.
        matches!(self.find_first_id(&Probe { snapshot: Snapshot::Latest, is_exhaustive: true }), Ok(Some(_)))
    }

    fn find_first_id(self, probe: &Probe) -> ProbeResult {
        probe.find_min_key(self.column, self.layout.max_legacy_key() + 1, i64::MAX)
    }
}

impl Column {
    /// The error of a guard in a plan. Cached plans are discarded, since the legacy keys may have been deleted.
    #[cold]
    pub fn reject_plan(self) -> Error {
        invalidation::reset_plan_cache();
        self.build_legacy_key_error()
    }

    /// The error for a condition whose result depends on the age of a legacy key.
    #[cold]
    pub fn build_legacy_key_error(self) -> Error {
        let layout = self.find_layout().unwrap_or(Layout::DEFAULT);
        Error::LegacyKey {
            column: self.get_name(),
            max_key: layout.max_legacy_key(),
            layout: (layout != Layout::DEFAULT).then(|| layout.to_string()),
        }
    }
}

/// The time that the legacy keys of `column` are older than, or `None` if it has none. It may scan the table, once for
/// each command.
pub fn find_age_limit(column: Column) -> Option<WallTime> {
    static CACHE: BackendLocal<Vec<(Command, Column, Option<WallTime>)>> = BackendLocal::new(Vec::new());
    let command = Command::current();
    let cached = CACHE.with(|entries| {
        entries.retain(|entry| entry.0 == command);
        entries.iter().find(|entry| entry.1 == column).map(|entry| entry.2)
    });
    cached.unwrap_or_else(|| {
        let limit = match column.with_layout()?.find_legacy_keys(true) {
            LegacyKeys::Absent => None,
            LegacyKeys::OlderThan(time) => Some(time),
            LegacyKeys::Unknown => Some(get_transaction_start()),
        };
        CACHE.with(|entries| entries.push((command, column, limit)));
        limit
    })
}

fn get_transaction_start() -> WallTime {
    clock::from_timestamptz(GetCurrentTransactionStartTimestamp())
}
