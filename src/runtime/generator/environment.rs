//! The model's [`Environment`] on a real server.

use std::cell::Cell;

use pgrx::PgLogLevel::LOG_SERVER_ONLY;
use pgrx::PgSqlErrorCode::ERRCODE_SUCCESSFUL_COMPLETION;
use pgrx::pg_sys::panic::ErrorReport;

use super::mark_file;
use crate::model::error::Result;
use crate::model::generator::clock_monitor::{ClockEvent, ClockMonitor};
use crate::model::generator::environment::*;
use crate::model::generator::history::WalPosition;
use crate::model::generator::mark_file::MarkFile;
use crate::model::time::{MonotonicTime, WallTime};
use crate::postgres::backend_local::BackendLocal;
use crate::postgres::catalog::extension;
use crate::postgres::process::shared_state::SharedState;
use crate::postgres::process::{clock, lock, server, wait};
use crate::postgres::sequence::{self, Page, PageLsnSnapshot, READ, Sequence, WRITE};
use crate::runtime::settings;

pub struct Backend {
    pub shared: &'static SharedState,
    /// As of the last read of the high-water mark's page.
    pub page_lsn: Cell<Option<PageLsnSnapshot>>,
}

impl Backend {
    pub fn attach() -> Self {
        Self { shared: SharedState::get(), page_lsn: Cell::new(None) }
    }

    fn decode_page<const EXCLUSIVE: bool>(&self, page: &Page<EXCLUSIVE>) -> MarkPage {
        let writer = self.shared.writer_id.identify_writer(page.read().log_cnt);
        MarkPage { high_water_mark: WallTime(page.read().last_value), writer, lsn: page.lsn() }
    }
}

pub fn build_report(text: &str) -> ErrorReport {
    ErrorReport::new(ERRCODE_SUCCESSFUL_COMPLETION, format!("pg_snowflake: {text}"), "pg_snowflake")
}

impl Clock for Backend {
    fn read_wall_clock(&self) -> WallTime {
        clock::read_wall()
    }

    fn read_monotonic_clock(&self) -> MonotonicTime {
        clock::read_monotonic()
    }

    fn get_statement_start(&self) -> WallTime {
        clock::get_statement_start()
    }

    fn sleep(&self, event: WaitEvent, duration_ms: i64) -> Result<()> {
        wait::sleep(event, duration_ms);
        Ok(())
    }
}

impl MarkStorage for Backend {
    fn read_page(&self) -> Result<MarkPage> {
        // Every loop of the algorithm calls this.
        pgrx::check_for_interrupts();
        let sequence = Sequence::new(extension::open_high_water_mark()?)?;
        let page = sequence.lock_page::<READ>()?;
        self.page_lsn.set(page.snapshot_lsn());
        Ok(self.decode_page(&page))
    }

    fn replace_page(&self, expected: MarkPage, mark: WallTime) -> Result<()> {
        let sequence = Sequence::new(extension::open_high_water_mark()?)?;
        let mut page = sequence.lock_page::<WRITE>()?;
        if self.decode_page(&page) == expected {
            page.write(mark.0, self.shared.writer_id.0);
        }
        Ok(())
    }

    fn flush_wal(&self, lsn: u64) -> Result<()> {
        sequence::flush_wal(lsn);
        Ok(())
    }

    fn flushed_mark(&self) -> &Cell<WallTime> {
        static FLUSHED_MARK: BackendLocal<WallTime> = BackendLocal::new(WallTime(0));
        &FLUSHED_MARK
    }

    fn grace_period(&self) -> &Cell<Option<GracePeriod>> {
        static GRACE_PERIOD: BackendLocal<Option<GracePeriod>> = BackendLocal::new(None);
        &GRACE_PERIOD
    }

    fn read_file(&self) -> Result<Option<MarkFile>> {
        mark_file::read_file()
    }

    fn write_file(&self, file: MarkFile) -> Result<()> {
        mark_file::write_file(file, &self.shared.is_mark_file_durable)
    }

    fn with_renewal_lock<R>(&self, should_wait: bool, action: impl FnOnce() -> R) -> Option<R> {
        lock::with_renewal_lock(should_wait, action)
    }
}

impl Environment for Backend {
    fn get_startup(&self) -> Startup {
        server::get_startup()
    }

    fn get_system_identifier(&self) -> u64 {
        server::get_system_identifier()
    }

    fn get_wal_position(&self) -> WalPosition {
        server::get_wal_position()
    }

    fn accepts_future_mark(&self) -> bool {
        settings::accepts_future_mark()
    }

    fn read_state(&self) -> WatermarkState {
        self.shared.generators.read(|state| state.watermarks)
    }

    fn update_state<R>(&self, action: impl FnOnce(&mut WatermarkState) -> R) -> R {
        self.shared.generators.write(|state| action(&mut state.watermarks))
    }

    fn clock_monitor(&self) -> &ClockMonitor {
        &self.shared.clock_monitor
    }

    fn log_clock_event(&self, event: ClockEvent) {
        match event {
            ClockEvent::FellBehind { clock, timestamp: ids } => {
                build_report(&format!("the clock is {} s behind the IDs", (ids - clock) / 1000))
                    .set_detail(format!("The clock reads {clock}. IDs continue from {ids} and stay unique."))
                    .set_hint("The clock was set back, or was ahead when the high-water mark was written.")
            }
            ClockEvent::CaughtUp => build_report("the clock has caught up with the IDs"),
        }
        .report(LOG_SERVER_ONLY);
    }
}
