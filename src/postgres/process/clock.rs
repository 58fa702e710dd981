//! The clocks, read through libc so that libfaketime can move them in tests.

use std::mem::MaybeUninit;

use crate::model::time::{MonotonicTime, WallTime};
use crate::postgres::unguarded::{GetCurrentStatementStartTimestamp, GetCurrentTransactionStartTimestamp};

/// `timestamptz` counts microseconds from 2000-01-01.
const POSTGRES_EPOCH_MS: i64 = 946_684_800_000;

/// The coarse clock costs a sixth of the precise one, and lags it by a kernel tick. Unlike Linux's `CLOCK_MONOTONIC`,
/// `CLOCK_BOOTTIME` counts the time for which the machine is suspended.
#[cfg(target_os = "linux")]
use libc::{CLOCK_BOOTTIME as MONOTONIC_CLOCK, CLOCK_REALTIME_COARSE as WALL_CLOCK};
#[cfg(not(target_os = "linux"))]
use libc::{CLOCK_MONOTONIC as MONOTONIC_CLOCK, CLOCK_REALTIME as WALL_CLOCK};

/// The wall clock's seconds and nanoseconds. They are not combined, because most readings are only compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WallReading((i64, i64));

#[inline(always)]
fn to_ms((seconds, nanoseconds): (i64, i64)) -> i64 {
    seconds * 1000 + nanoseconds / 1_000_000
}

#[inline(always)]
fn read_clock(clock: libc::clockid_t) -> (i64, i64) {
    let mut time = MaybeUninit::uninit();
    // SAFETY: the call fails only for an unknown clock or an invalid pointer, so it fills `time`.
    let time = unsafe {
        libc::clock_gettime(clock, time.as_mut_ptr());
        time.assume_init()
    };
    (time.tv_sec, time.tv_nsec)
}

#[inline(always)]
pub fn read_wall_raw() -> WallReading {
    WallReading(read_clock(WALL_CLOCK))
}

#[inline(always)]
pub fn read_wall() -> WallTime {
    WallTime(to_ms(read_clock(WALL_CLOCK)))
}

pub fn read_monotonic() -> MonotonicTime {
    MonotonicTime(to_ms(read_clock(MONOTONIC_CLOCK)))
}

/// The later of the statement's start and the transaction's. The transaction's can be the later after `COMMIT` in a
/// procedure, or after the clock is set back.
#[inline(always)]
pub fn get_statement_start() -> WallTime {
    from_timestamptz(GetCurrentStatementStartTimestamp().max(GetCurrentTransactionStartTimestamp()))
}

/// The wall clock, or the statement's start if that is later.
#[inline(always)]
pub fn now() -> WallTime {
    get_statement_start().max(read_wall())
}

#[inline(always)]
pub fn from_timestamptz(microseconds: i64) -> WallTime {
    WallTime(microseconds.div_euclid(1000) + POSTGRES_EPOCH_MS)
}

#[inline(always)]
pub fn to_timestamptz(time: WallTime) -> i64 {
    (time.0 - POSTGRES_EPOCH_MS) * 1000
}
