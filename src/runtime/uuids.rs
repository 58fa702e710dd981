//! The shared counter and the clock for monotonic UUIDs.

use uuid::Uuid;

use super::generator::mark_file;
use super::settings;
use crate::model::encoding::uuids;
use crate::model::error::Result;
use crate::postgres::process::clock;
use crate::postgres::process::shared_state::SharedState;

#[inline(always)]
pub fn generate_monotonic(random: impl FnMut() -> u64) -> Result<Uuid> {
    let (shared, now) = (SharedState::get(), clock::now());
    let check_clock = || {
        let (monitor, monotonic) = (&shared.clock_monitor, clock::read_monotonic());
        let check_jump = || monitor.check_jump(now, monotonic, settings::accepts_future_mark());
        if check_jump().is_err() {
            std::hint::cold_path();
            // The high-water mark may show that the clock has only been corrected.
            let file = mark_file::read_file()?.unwrap_or_default();
            monitor.expected_time.advance_to(file.high_water_mark, monotonic);
            check_jump()?;
        }
        monitor.expected_time.advance_to(now, monotonic);
        Ok(())
    };
    uuids::generate_monotonic(&shared.uuid_counter.0, now, check_clock, random)
}
