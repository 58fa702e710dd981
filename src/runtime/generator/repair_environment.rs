//! The model's [`RepairEnvironment`] on a real server.

use super::environment::Backend;
use super::status::list_used_generators;
use crate::model::error::{Error, Result};
use crate::model::generator::environment::WaitEvent;
use crate::model::generator::repair::RepairEnvironment;
use crate::model::time::WallTime;
use crate::postgres::process::{clock, wait};

/// All ID generation waits for the barrier.
const BARRIER_TIMEOUT_MS: i32 = 3000;

impl RepairEnvironment for Backend {
    fn wait_for_backends(&self) -> Result<()> {
        // A cached range is valid for one reading of the clock, to the nanosecond.
        let reading = clock::read_wall_raw();
        while clock::read_wall_raw() == reading {
            wait::sleep(WaitEvent::MarkAhead, 1);
        }
        wait::wait_for_interrupt_checks(BARRIER_TIMEOUT_MS).ok_or(Error::RepairTimedOut)
    }

    fn reset_counters(&self, min_timestamp: WallTime) {
        for (generator, slot, _) in list_used_generators(self.shared) {
            slot.reset_counter_from(&generator.layout, min_timestamp);
        }
    }
}
