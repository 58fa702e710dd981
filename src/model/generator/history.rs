//! Which timestamps this server has never used. A [`repair`](super::repair) returns new IDs to such a range.
//!
//! Those ranges are everything from the highest mark on, and a few *gaps* below it. A renewal records a gap when it
//! skips over 5 s, as after a forward clock jump or an idle period, and raises the lower bound to the gap's end. So no
//! generator can enter the gap later, whatever the clock does.
//!
//! The mark only ever advances through an unused range. With a clock that is 3 hours ahead for a minute:
//!
//! | Event | Mark | Unused |
//! | --- | --- | --- |
//! | An ID at 10:00 | 10:00 | from 10:00 on |
//! | The clock jumps; IDs from 13:00 to 13:01 | 13:01 | 10:00 to 13:00, and from 13:01 on |
//! | The clock is corrected; a repair at 10:05 | 10:05 | 10:05 to 13:00, and from 13:01 on |
//! | The clock reaches 13:00, and IDs skip to 13:01 | 13:01 | from 13:01 on |

use super::rate_limit::MAX_MARK_DRIFT_MS;
use crate::model::layout::MAX_TICK_MS;
use crate::model::time::WallTime;

/// With more, the two copies in the mark file would not fit a sector.
pub const MAX_GAP_COUNT: usize = 4;
/// The least room that a range must have for generation to continue in it.
pub(super) const MIN_MARGIN_MS: i64 = 100;

/// No ID has a timestamp in `start..end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Gap {
    pub start: WallTime,
    pub end: WallTime,
}

impl Gap {
    fn length_ms(&self) -> i64 {
        (self.end - self.start).max(0)
    }

    /// The length, which a repair would gain, times the length over how far `mark` is past the end. The second factor
    /// estimates whether the gap contains the present, or was only an idle period.
    fn compute_score(&self, mark: WallTime) -> i128 {
        i128::from(self.length_ms()).pow(2) / i128::from((mark - self.end).max(1))
    }
}

/// During recovery, both fields are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct WalPosition {
    pub timeline: u32,
    pub lsn: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct History {
    /// The highest mark so far, which is above every ID. It exceeds the current mark only after a repair.
    pub max_mark: WallTime,
    /// Where this history began. It covers every page that the extension wrote later on that timeline.
    pub origin: WalPosition,
    /// Disjoint and in no order. An empty element is free.
    pub gaps: [Gap; MAX_GAP_COUNT],
}

impl History {
    pub fn new(max_mark: WallTime, origin: WalPosition) -> Self {
        Self { max_mark, origin, gaps: Default::default() }
    }

    fn list_gaps(&self) -> impl Iterator<Item = Gap> {
        self.gaps.into_iter().filter(|gap| gap.length_ms() > 0)
    }

    /// Returns the earliest unused range that starts at or after `min_start`, and has room for a mark of `min_end`.
    fn find_unused_range(&self, min_start: WallTime, min_end: WallTime) -> Gap {
        let has_room =
            |gap: &Gap| gap.start >= min_start && gap.end >= min_end.max(gap.start + MIN_MARGIN_MS);
        let unbounded = Gap { start: self.max_mark, end: WallTime(i64::MAX) };
        self.list_gaps().filter(has_room).min_by_key(|gap| gap.start).unwrap_or(unbounded)
    }

    /// Removes the timestamps below `mark` from the unused `range`.
    fn consume_range(&mut self, range: Gap, mark: WallTime) {
        self.gaps.iter_mut().filter(|gap| **gap == range).for_each(|gap| gap.start = mark);
        self.max_mark = self.max_mark.max(mark);
    }

    /// Advances `mark` to at least `new_mark`, for IDs from `time` on. Returns the lower bound that this requires.
    ///
    /// `sync_ms` extends the minimum length of a gap. Otherwise very slow storage would make each renewal record one.
    pub(super) fn advance_mark(
        &mut self,
        mark: &mut WallTime,
        new_mark: WallTime,
        time: WallTime,
        sync_ms: i64,
    ) -> WallTime {
        let (old_mark, range) = (*mark, self.find_unused_range(*mark, new_mark));
        *mark = new_mark.max(range.start + MIN_MARGIN_MS);
        self.consume_range(range, *mark);
        // After a repair, the pages that are in the future must still change with each renewal. Otherwise a backup whose
        // file is older than its WAL could not tell that the gap has been used since.
        self.max_mark = self.max_mark + i64::from(*mark < self.max_mark);

        // Layouts round the lower bound up to a tick, which must not take an ID past `time`.
        let skipped = Gap { start: range.start, end: time - MAX_TICK_MS };
        if skipped.length_ms() > MAX_MARK_DRIFT_MS + 2 * sync_ms && self.insert_gap(skipped, old_mark, *mark)
        {
            skipped.end
        } else if range.start > old_mark {
            range.start
        } else {
            WallTime(0)
        }
    }

    /// Replaces the gap that has the lowest score with `new_gap`, unless that scores lower. Returns whether it did.
    fn insert_gap(&mut self, new_gap: Gap, old_mark: WallTime, new_mark: WallTime) -> bool {
        // The old mark is the better estimate of the present, because `new_gap` may be a clock jump.
        let victim = self.gaps.iter_mut().min_by_key(|gap| gap.compute_score(old_mark));
        let victim = victim.filter(|gap| gap.compute_score(old_mark) < new_gap.compute_score(new_mark));
        victim.map(|gap| *gap = new_gap).is_some()
    }

    /// Returns a new mark at `time` or a few seconds later, if that is in an unused range.
    pub(super) fn rewind_mark(&mut self, time: WallTime) -> Option<WallTime> {
        let range = self.find_unused_range(WallTime(0), time + MAX_MARK_DRIFT_MS);
        let mark = time.max(range.start);
        (mark <= time + MAX_MARK_DRIFT_MS).then(|| self.consume_range(range, mark)).map(|()| mark)
    }

    /// Whether a page with this `mark` covers a part of a gap and no more, which no page of this history does.
    pub(super) fn is_inside_gap(&self, mark: WallTime) -> bool {
        self.list_gaps().any(|gap| gap.start < mark && mark <= gap.end)
    }

    pub(super) fn has_gap_below(&self, mark: WallTime) -> bool {
        self.list_gaps().any(|gap| gap.start < mark)
    }

    /// Removes the timestamps below `mark` from the gaps.
    pub(super) fn shrink_gaps(&mut self, mark: WallTime) {
        self.gaps.iter_mut().for_each(|gap| gap.start = gap.start.max(mark.min(gap.end)));
    }
}
