//! Which keys are legacy keys: numbers that a column contained before it was adopted, and that encode no time.

use super::Layout;
use crate::model::time::{DAY_MS, WallTime};

const YEAR_2026: WallTime = WallTime(1_767_225_600_000);

impl Layout {
    /// Keys from 0 to this value are legacy keys. It depends on the layout alone, so a key never changes its class.
    ///
    /// If the epoch is before 2026, this extension cannot have generated an ID in the layout's first 25 days. In the
    /// default layout, that period includes every number below 2^53, and so every `js53` ID.
    ///
    /// A later layout may have been in use from its first day, so only keys below 2^32 in its first hour are legacy
    /// keys. With 22 bits below the time, that is about its first second.
    pub fn max_legacy_key(&self) -> i64 {
        let (duration_ms, key_limit) =
            if self.epoch < YEAR_2026 { (25 * DAY_MS, 1 << 53) } else { (DAY_MS / 24, 1 << 32) };
        self.min_id(self.epoch + duration_ms).min(key_limit) - 1
    }
}
