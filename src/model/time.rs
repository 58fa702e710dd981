//! Wall-clock time and monotonic time. The difference of two times is an `i64` of milliseconds.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::{fmt, ops};

/// The first instant that `timestamptz` cannot represent, 294277-01-01.
pub const END_OF_TIME: WallTime = WallTime(9_224_318_016_000_000);

pub const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// A wait for storage that lasts this long makes IDs and tickets adapt, so that they need fewer syncs.
pub const SLOW_SYNC_MS: i64 = 20;

/// Milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[repr(transparent)]
pub struct WallTime(pub i64);

/// Milliseconds on a clock that is never set, and that keeps running while the machine is suspended.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct MonotonicTime(pub i64);

macro_rules! impl_operator {
    ($trait:ident::$method:ident($left:ident, $right:ty) -> $output:ty = $body:expr) => {
        impl ops::$trait<$right> for $left {
            type Output = $output;

            #[inline(always)]
            fn $method(self, right: $right) -> $output {
                $body(self.0, right)
            }
        }
    };
    ($($time:ident),*) => {$(
        impl_operator!(Add::add($time, i64) -> $time = |time, ms| $time(time + ms));
        impl_operator!(Sub::sub($time, i64) -> $time = |time, ms| $time(time - ms));
        impl_operator!(Sub::sub($time, $time) -> i64 = |time, $time(other)| time - other);
    )*};
}
impl_operator!(WallTime, MonotonicTime);

impl fmt::Display for WallTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(timestamp) => timestamp.fmt(f),
            Err(_) if *self >= END_OF_TIME => f.write_str("infinity"),
            Err(_) if self.0 < 0 => f.write_str("-infinity"),
            Err(_) => write!(f, "Unix time {} ms", self.0),
        }
    }
}

/// A wall-clock time that advances with the monotonic clock, stored as its offset from that clock.
#[derive(Default)]
#[repr(transparent)]
pub struct VirtualClock(AtomicI64);

impl VirtualClock {
    pub fn read(&self, monotonic: MonotonicTime) -> WallTime {
        WallTime(self.0.load(Relaxed) + monotonic.0)
    }

    pub fn set(&self, time: WallTime, monotonic: MonotonicTime) {
        self.0.store(time.0 - monotonic.0, Relaxed);
    }

    /// Raises the clock to at least `time`, as of `monotonic`.
    pub fn advance_to(&self, time: WallTime, monotonic: MonotonicTime) {
        // Most calls change nothing, and need not invalidate the cache line on other cores.
        if time > self.read(monotonic) {
            self.0.fetch_max(time.0 - monotonic.0, Relaxed);
        }
    }
}

/// Microseconds since the Unix epoch. Only a version 1 UUID has a time that is finer than a millisecond.
#[derive(Debug, PartialEq, Eq)]
pub struct Microseconds(pub i64);

/// An SQL `interval`, in milliseconds.
pub struct IntervalMs(pub i64);
