//! Generation of Snowflake IDs that never repeat.
//!
//! A generator's counter is in shared memory, so it lasts for one *incarnation* of the server: from a start or a crash
//! to the next. Within an incarnation, the counter alone makes IDs unique. The wall clock cannot do that across
//! incarnations, because it can be set back. So [`allocate`] keeps the timestamp of each ID between two bounds:
//!
//! - below the [`high_water_mark`], a timestamp that is made durable before any ID below it is returned;
//! - at or above the [`lower_bound`], which each incarnation derives from the high-water mark of the earlier ones.
//!
//! The [`rate_limit`] also bounds how far a timestamp can be ahead of the clock. Only a [`repair`] moves counters and
//! bounds back, to timestamps that the [`history`] shows to be unused.

pub mod allocate;
pub mod clock_monitor;
pub mod environment;
mod grace_period;
pub mod health;
pub mod high_water_mark;
pub mod history;
pub mod lower_bound;
pub mod mark_file;
pub mod rate_limit;
pub mod repair;
pub mod slots;
pub mod writer_id;
