//! The model's [`TicketEnvironment`] on a real sequence, and the range that each call site caches.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;

use pgrx::pg_sys::{Oid, RowExclusiveLock};

use crate::model::counter::Counter;
use crate::model::error::{Error, Result};
use crate::model::tickets::table::{SequencePage, Table};
use crate::model::tickets::{
    self, SequenceDefinition, TicketEnvironment, TicketRange, TicketRequest, WritePage,
};
use crate::model::time::MonotonicTime;
use crate::postgres::call::report;
use crate::postgres::catalog::extension;
use crate::postgres::catalog::invalidation::Command;
use crate::postgres::catalog::relation::Relation;
use crate::postgres::process::shared_state::SharedState;
use crate::postgres::process::{clock, session};
use crate::postgres::sequence::{self, Page, PageLsnSnapshot, Sequence, WRITE};

struct TicketSource {
    shared: &'static SharedState,
    sequence: Sequence,
    definition: SequenceDefinition,
    /// As of the last access to the page.
    page_lsn: Cell<Option<PageLsnSnapshot>>,
}

impl TicketSource {
    /// Acquires the same lock and makes the same checks as `nextval`.
    fn open(oid: Oid) -> Result<Self> {
        sequence::check_writable("allocate a ticket")?;
        let relation = Relation::open(oid, RowExclusiveLock).ok_or(Error::NoSuchRelation(oid.to_u32()))?;
        let sequence = Sequence::new(relation.keep_locked())?;
        let (relation, (row, relfilenode)) = (sequence.relation(), sequence.read_catalog());
        let reject = |reason| Err(Error::UnsuitableSequence { name: relation.name(), reason });
        if !sequence.has_nextval_privilege() {
            return Err(Error::SequenceDenied(relation.name()));
        } else if !relation.is_permanent() {
            return reject("it is temporary or unlogged, so a crash would repeat its numbers");
        } else if row.seqcycle {
            return reject("it cycles, so it would repeat its numbers");
        }
        let (step, bound) = (row.seqincrement, if row.seqincrement > 0 { row.seqmax } else { row.seqmin });
        let definition =
            SequenceDefinition { file: [extension::get_database_oid(), relfilenode], step, bound };
        Ok(Self { shared: SharedState::get(), sequence, definition, page_lsn: Cell::new(None) })
    }
}

fn decode_page(page: &Page<WRITE>) -> SequencePage {
    let data = page.read();
    SequencePage { last_value: data.last_value, is_called: data.is_called, lsn: page.lsn() }
}

impl TicketEnvironment for TicketSource {
    type Atomic = AtomicU64;

    fn definition(&self) -> &SequenceDefinition {
        &self.definition
    }

    fn name(&self) -> String {
        self.sequence.relation().name()
    }

    fn read_monotonic_clock(&self) -> MonotonicTime {
        clock::read_monotonic()
    }

    fn with_page<R>(&self, action: impl FnOnce(SequencePage, WritePage) -> R) -> Result<R> {
        pgrx::check_for_interrupts();
        let mut page = self.sequence.lock_page::<WRITE>()?;
        let result = action(decode_page(&page), &mut |last_value| {
            // A `log_cnt` of 0 makes the next `nextval` write its own WAL record.
            page.write(last_value, 0);
            decode_page(&page)
        });
        self.page_lsn.set(page.snapshot_lsn());
        Ok(result)
    }

    fn with_table<R>(&self, action: impl FnOnce(&mut Table) -> R) -> R {
        self.shared.ticket_table.write(|table| action(table))
    }

    fn counter(&self, slot: usize) -> &'static Counter {
        &self.shared.ticket_counters[slot]
    }

    fn flush_wal(&self, lsn: u64) -> Result<()> {
        sequence::flush_wal(lsn);
        Ok(())
    }
}

/// Valid until the page is written or the command ends, so that each command checks the privilege again.
pub struct CachedRange {
    sequence: Oid,
    command: Command,
    lsn: PageLsnSnapshot,
    counter: &'static Counter,
    range: TicketRange,
}

#[inline(always)]
pub fn allocate_ticket(cache: &mut Option<CachedRange>, sequence: Oid) -> i64 {
    let command = Command::current();
    if let Some(cached) = cache
        && (cached.sequence == sequence && cached.command == command && !sequence::is_read_only())
        && cached.lsn.is_unchanged()
        && let Some(ticket) = cached.range.allocate(cached.counter, 1)
    {
        return ticket;
    }
    allocate_slow_path(cache, sequence).unwrap_or_else(|error| report::raise(error))
}

#[cold]
#[inline(never)]
fn allocate_slow_path(cache: &mut Option<CachedRange>, sequence: Oid) -> Result<i64> {
    let (command, source) = (Command::current(), TicketSource::open(sequence)?);
    let (ticket, range) = tickets::allocate_tickets(&source, TicketRequest::One)?;
    let counter = &source.shared.ticket_counters[range.slot];
    *cache = source.page_lsn.get().map(|lsn| CachedRange { sequence, command, lsn, counter, range });
    Ok(ticket)
}

/// Allocates `count` consecutive tickets. Returns the first, the last and the step.
pub fn allocate_range(sequence: Oid, count: u64) -> Result<(i64, i64, i64)> {
    let source = TicketSource::open(sequence)?;
    // No row contains these tickets yet. With a transaction ID, the commit waits for synchronous standbys.
    session::assign_transaction_id();
    let (first, _) = tickets::allocate_tickets(&source, TicketRequest::Range(count))?;
    Ok((first, tickets::add_steps(first, source.definition.step, count - 1), source.definition.step))
}
