//! The model checker shuttle, which interleaves threads one step at a time.

use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::RandomScheduler;
use shuttle::sync::atomic::{AtomicU64, Ordering::Relaxed};
use shuttle::{Config, MaxSteps, Runner};

use crate::model::counter::Atomic;

impl Atomic for AtomicU64 {
    fn get(&self) -> u64 {
        self.load(Relaxed)
    }

    fn compare_and_swap(&self, expected: u64, new: u64) -> Result<u64, u64> {
        self.compare_exchange(expected, new, Relaxed, Relaxed)
    }
}

/// Runs `scenario` under `schedule_count` random schedules. One that does not terminate fails.
pub fn simulate(schedule_count: usize, scenario: impl Fn() + Send + Sync + 'static) {
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    config.max_steps = MaxSteps::FailAfter(2_000_000);
    Runner::new(RandomScheduler::new_from_seed(1, schedule_count), config).run(scenario);
}

pub fn random_below(limit: usize) -> usize {
    thread_rng().gen_range(0..limit)
}

pub fn choose_one<T: Copy>(choices: &[T]) -> T {
    choices[random_below(choices.len())]
}

/// Lets other threads run, occasionally for many steps.
pub fn yield_randomly() {
    for _ in 0..if random_below(16) == 0 { random_below(60) } else { 1 } {
        shuttle::thread::yield_now();
    }
}
