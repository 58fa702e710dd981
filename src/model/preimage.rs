//! Inverts a calendar function, such as `date_trunc` or a conversion to local time, by binary search.
//!
//! Such a function is monotonic, except next to a change of its time zone's UTC offset. The search finds one input at
//! which the function crosses the bound. If the offset changes nearby there can be others, so the result is moved
//! outward past all of them. Times are in microseconds since the year 2000.

const HOUR: i64 = 3_600_000_000;
pub const DAY: i64 = 24 * HOUR;

/// About 2500 BC to AD 11000. No calendar function overflows in it. A bound outside it is only less tight.
const DOMAIN: std::ops::Range<i64> = -(1 << 57)..1 << 58;

pub trait CalendarFunction {
    fn evaluate(&self, input: i64) -> i64;
    /// The UTC offset of the function's time zone at `instant`, or 0 if it depends on no time zone.
    fn get_offset(&self, instant: i64) -> i64;
    /// Whether the input is a local time, and not an instant.
    fn is_input_local(&self) -> bool;
}

/// Returns a time that is at most each input whose result is at least `min_result`.
pub fn find_lower_bound(function: &impl CalendarFunction, min_result: i64) -> i64 {
    match find_crossing(|input| function.evaluate(input) >= min_result) {
        crossing if crossing == DOMAIN.start => i64::MIN,
        crossing => crossing - compute_margin(function, crossing),
    }
}

/// Returns a time that is at least each input whose result is at most `max_result`.
pub fn find_upper_bound(function: &impl CalendarFunction, max_result: i64) -> i64 {
    match find_crossing(|input| function.evaluate(input) > max_result) {
        crossing if crossing == DOMAIN.end => i64::MAX,
        crossing => crossing - 1 + compute_margin(function, crossing),
    }
}

/// Returns an input for which `predicate` is true, though it is false for the previous one; or an end of [`DOMAIN`].
fn find_crossing(predicate: impl Fn(i64) -> bool) -> i64 {
    let (mut low, mut high) = (DOMAIN.start, DOMAIN.end);
    while low < high {
        let middle = low + (high - low) / 2;
        (low, high) = if predicate(middle) { (low, middle) } else { (middle + 1, high) };
    }
    low
}

/// The maximum distance from `crossing` to another crossing of the same bound.
///
/// Two inputs are out of order only if the offset changes between them, and they are closer than the size of that
/// change. Truncation to the hour keeps its input's offset, which adds up to an hour. No change exceeds a day.
fn compute_margin(function: &impl CalendarFunction, crossing: i64) -> i64 {
    let compute_within = |radius: i64| {
        let mut offsets: [i64; 9] =
            std::array::from_fn(|index| function.get_offset(crossing + radius * (index as i64 - 4) / 4));
        offsets.sort_unstable();
        let [min, .., max] = offsets;
        if min == max { 0 } else { max - min + HOUR }
    };
    match compute_within(2 * DAY) {
        // A change that is further away than the margin has no effect. A local time does not say how far away it is.
        margin if margin > 0 && !function.is_input_local() => compute_within(margin - 1),
        margin => margin,
    }
}
