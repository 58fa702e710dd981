//! Version 7 UUIDs (RFC 9562): monotonic ones, and ones that embed a Snowflake ID.

use uuid::{Builder, Uuid, Variant};

use crate::model::counter::{Atomic, Counter};
use crate::model::error::{Error, Result};
use crate::model::layout::Layout;
use crate::model::time::{Microseconds, WallTime};

/// A counter this wide cannot overflow in a millisecond, so no caller waits and no timestamp is ahead of the clock.
const COUNTER_BITS: u32 = 18;
/// `rand_a` and `rand_b`, which follow the time.
const PAYLOAD_BITS: u32 = 74;
const RAND_B_BITS: u32 = 62;
const RANDOM_BITS: u32 = PAYLOAD_BITS - COUNTER_BITS;

#[inline(always)]
fn build_version7(unix_ms: u64, payload: u128) -> Uuid {
    let (rand_a, rand_b) = (payload >> RAND_B_BITS, payload & ((1 << RAND_B_BITS) - 1));
    let [_, _, _, _, _, _, bytes @ ..] = (rand_a << 64 | rand_b).to_be_bytes();
    Builder::from_unix_timestamp_millis(unix_ms, &bytes).into_uuid()
}

/// The RFC's method 1: a counter after the time, which each new millisecond starts at a random value in its
/// lower half. If the clock steps back, the UUIDs continue from the last one.
///
/// `check_clock` can reject `now` before it advances the counter.
#[inline(always)]
pub fn generate_monotonic(
    counter: &Counter<impl Atomic>,
    now: WallTime,
    check_clock: impl FnOnce() -> Result<()>,
    mut random: impl FnMut() -> u64,
) -> Result<Uuid> {
    // The time and the counter share 64 bits, which last until the year 4199.
    if !(0..(1 << (64 - COUNTER_BITS)) - 1).contains(&now.0) {
        return Err(Error::TimeOutsideUuid(now));
    }
    let mut start = (now.0 as u64) << COUNTER_BITS;
    if counter.peek() < start {
        check_clock()?;
        start |= random() >> (64 - COUNTER_BITS + 1);
    }
    let value = counter.allocate(start..u64::MAX, 0, 1).ok_or(Error::TimeOutsideUuid(now))?.start;
    let count = u128::from(value & ((1 << COUNTER_BITS) - 1));
    let payload = count << RANDOM_BITS | u128::from(random() >> (64 - RANDOM_BITS));
    Ok(build_version7(value >> COUNTER_BITS, payload))
}

/// Encodes the ID's timestamp, followed by the whole ID. Users store this format, so it never changes.
#[inline(always)]
pub fn from_id(id: i64, layout: &Layout) -> Result<Uuid> {
    match layout.decode(id)?.time {
        WallTime(unix_ms @ 0..0x1_0000_0000_0000) => Ok(build_version7(unix_ms as u64, id as u128)),
        time => Err(Error::TimeOutsideUuid(time)),
    }
}

#[inline(always)]
pub fn to_id(uuid: Uuid, layout: &Layout) -> Result<i64> {
    let (high, low) = uuid.as_u64_pair();
    let id = ((high & 1) << RAND_B_BITS | low & ((1 << RAND_B_BITS) - 1)) as i64;
    if from_id(id, layout).is_ok_and(|encoded| encoded == uuid) {
        Ok(id)
    } else {
        Err(Error::NotAnIdUuid(uuid))
    }
}

/// The time in a UUID of version 1 or 7, the two that PostgreSQL 18's `uuid_extract_timestamp` reads.
#[inline(always)]
pub fn extract_time(uuid: Uuid) -> Option<Microseconds> {
    const GREGORIAN_MICROSECONDS: i64 = (uuid::timestamp::UUID_TICKS_BETWEEN_EPOCHS / 10) as i64;
    if uuid.get_variant() != Variant::RFC4122 {
        return None;
    }
    // `Uuid::get_timestamp` wraps around for times before 1970.
    let (high, _) = uuid.as_u64_pair();
    match uuid.get_version_num() {
        1 => {
            let ticks = (high & 0xfff) << 48 | (high >> 16 & 0xffff) << 32 | high >> 32;
            Some(Microseconds((ticks / 10) as i64 - GREGORIAN_MICROSECONDS))
        }
        7 => Some(Microseconds((high >> 16) as i64 * 1000)),
        _ => None,
    }
}
