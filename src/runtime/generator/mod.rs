//! ID generation in a backend: its cache of allocation ranges, and the slow path that fills the cache.

mod citus;
pub(super) mod environment;
pub(super) mod mark_file;
mod repair_environment;
pub mod status;

use std::ops::Range;

use pgrx::pg_sys::TimestampTz;

use self::environment::Backend;
use super::settings;
use crate::model::counter::Counter;
use crate::model::error::{Error, Result};
use crate::model::generator::allocate::{AllocationRange, allocate_range};
use crate::model::generator::slots::Slot;
use crate::model::generator::{health, high_water_mark, repair};
use crate::model::layout::{Generator, Layout, Node, hash_fibonacci};
use crate::model::lease::backend::{allocate_leased_range, end_leasing, is_in_pool};
use crate::postgres::backend_local::BackendLocal;
use crate::postgres::call::array::IdArray;
use crate::postgres::call::{MemoryToken, report};
use crate::postgres::catalog::extension;
use crate::postgres::catalog::invalidation::Statement;
use crate::postgres::process::clock::{self, WallReading};
use crate::postgres::process::session;
use crate::postgres::process::settings::get_reload_timestamp;
use crate::postgres::sequence::{self, PageLsnSnapshot};

const NO_ID: i64 = -1;
/// The last ID that this session generated. Like `lastval`, it is reset by `DISCARD ALL` and `DISCARD SEQUENCES`.
static LAST_ID: BackendLocal<i64> = BackendLocal::new(NO_ID);

/// The generator that a call specifies. Only the slow path validates it, since a key with a cached range is valid.
#[derive(Clone, Copy)]
pub struct GeneratorKey<const LOCAL: bool> {
    layout: Layout,
    /// For the server's local node, the raw settings. They are unset if the node is leased.
    node: Node,
}

impl GeneratorKey<true> {
    #[inline(always)]
    pub fn for_local_node(layout: &Layout) -> Self {
        Self { layout: *layout, node: settings::read_raw_node() }
    }
}

impl GeneratorKey<false> {
    #[inline(always)]
    pub fn for_node(layout: &Layout, datacenter: i32, machine: i32) -> Self {
        Self { layout: *layout, node: Node { datacenter, machine } }
    }
}

impl<const LOCAL: bool> GeneratorKey<LOCAL> {
    #[inline(always)]
    pub fn generate_id(self) -> i64 {
        let (values, generator) = allocate(self, 1);
        LAST_ID.set(generator.to_id(values.start));
        LAST_ID.get()
    }

    #[inline(always)]
    pub fn generate_batch(self, count: u32, memory: MemoryToken) -> Result<IdArray> {
        // An empty batch is rejected wherever any other would be.
        self.validate()?;
        let (mut array, mut remaining) = (IdArray::with_capacity(memory, count), u64::from(count));
        while remaining > 0 {
            let (values, generator) = allocate(self, remaining);
            remaining -= values.end - values.start;
            LAST_ID.set(generator.to_id(values.end - 1));
            array.extend(values.map(|value| generator.to_id(value)));
        }
        Ok(array)
    }

    /// Returns the generator, or `None` if its node is the leased one.
    fn validate(&self) -> Result<Option<Generator>> {
        let generator = match (LOCAL, settings::is_leasing()?) {
            (true, true) => None,
            (true, false) => Some(Generator::new(&self.layout, settings::get_configured_node()?)?),
            (false, _) => Some(Generator::new(&self.layout, self.node)?),
        };
        sequence::check_writable("generate an ID").map(|()| generator)
    }

    /// 64-bit integers, which take one comparison each.
    #[inline(always)]
    fn to_bits(self) -> [u64; 3] {
        let (Node { datacenter, machine }, (epoch, rest)) = (self.node, self.layout.to_bits());
        [epoch, rest, u64::from(datacenter as u32) << 32 | u64::from(machine as u32)]
    }

    /// A copy of the entry that was filled last, and the entry that this key hashes to.
    ///
    /// The first has a constant address, so the counter's address does not depend on the call's arguments. The
    /// compare-and-swap waits for every earlier load, and that dependency would add a third to the cost of an ID.
    #[inline(always)]
    fn get_cache_entries(&self) -> [&'static BackendLocal<Option<CachedRange>>; 2] {
        // Two caches, so that no call with an explicit node can find the range of the lease.
        static DEFAULT: [BackendLocal<Option<CachedRange>>; 1 + 256] = [const { BackendLocal::new(None) }; _];
        static EXPLICIT: [BackendLocal<Option<CachedRange>>; 1 + 1024] =
            [const { BackendLocal::new(None) }; _];
        let (epoch, rest) = self.layout.to_bits();
        let hash = hash_fibonacci(epoch ^ rest);
        let offset = (self.node.datacenter << 5).wrapping_add(self.node.machine) as u32 as usize;
        let (cache, index) = if LOCAL { (&DEFAULT[..], hash) } else { (&EXPLICIT[..], hash + offset) };
        [&cache[0], &cache[1 + index % (cache.len() - 1)]]
    }
}

/// Valid until the clock ticks, the statement ends or the high-water mark's page is written. The slow path then reads
/// that page, and so detects a restore's `setval` and a dropped extension.
#[derive(Clone, Copy)]
struct CachedRange {
    clock: WallReading,
    statement: Statement,
    page_lsn: PageLsnSnapshot,
    key: [u64; 3],
    node_id: u64,
    counter: &'static Counter,
    range: AllocationRange,
}

/// Allocates from 1 to `max_count` counter values, and returns them with their generator.
#[inline(always)]
fn allocate<const LOCAL: bool>(key: GeneratorKey<LOCAL>, max_count: u64) -> (Range<u64>, Generator) {
    let (clock, statement, layout) = (clock::read_wall_raw(), Statement::current(), key.layout);
    for entry in key.get_cache_entries() {
        if let Some(cached) = entry.get()
            && (cached.clock == clock && cached.key.iter().eq(&key.to_bits()))
            && (!sequence::is_read_only() && cached.statement == statement && cached.page_lsn.is_unchanged())
            && let Some(values) = cached.range.allocate(cached.counter, &layout, max_count)
        {
            return (values, Generator { layout, node_id: cached.node_id });
        }
        std::hint::cold_path();
    }
    let (values, node_id) = allocate_slow_path(key, max_count);
    (values, Generator { layout, node_id })
}

#[cold]
#[inline(never)]
fn allocate_slow_path<const LOCAL: bool>(key: GeneratorKey<LOCAL>, max_count: u64) -> (Range<u64>, u64) {
    let try_allocate = || {
        // Both are read before the range is requested, so that a change in between makes the range stale.
        let (clock, statement) = (clock::read_wall_raw(), Statement::current());
        let (generator, env) = (key.validate()?, &Backend::attach());
        let (values, range, Generator { node_id, .. }, slot) = match generator {
            None => allocate_leased_range(env, &key.layout, max_count, |generator| get_slot(env, generator))?,
            Some(generator) => {
                citus::check_node(key.node, LOCAL)?;
                if LOCAL {
                    end_leasing_once(env);
                } else if settings::is_leasing()? && is_in_pool(env, &generator)? {
                    let pool = Error::quote(&settings::get_pool_name());
                    return Err(Error::NodeInPool(key.node.datacenter, key.node.machine, pool));
                }
                let slot = get_slot(env, &generator)?;
                let (values, range) = allocate_range(env, slot, &key.layout, max_count)?;
                (values, range, generator, slot)
            }
        };
        slot.record_preset(&key.layout);
        let (entries, key, counter) = (key.get_cache_entries(), key.to_bits(), &slot.counter);
        let to_entry = |page_lsn| CachedRange { clock, statement, page_lsn, key, node_id, counter, range };
        entries.iter().for_each(|entry| entry.set(env.page_lsn.get().map(to_entry)));
        Ok((values, node_id))
    };
    try_allocate().unwrap_or_else(|error| report::raise(error))
}

/// At most once for each reload. Otherwise a statement that began before a registry was set would end every new lease.
fn end_leasing_once(env: &Backend) {
    static HANDLED_RELOAD: BackendLocal<Option<TimestampTz>> = BackendLocal::new(None);
    let reload = Some(get_reload_timestamp());
    if HANDLED_RELOAD.get() != reload && end_leasing(env) {
        HANDLED_RELOAD.set(reload);
    }
}

/// A slot is never freed, so a call that is certain to fail does not get a new one.
fn get_slot(env: &Backend, generator: &Generator) -> Result<&'static Slot> {
    if let Some(slot) = env.shared.find_slot(generator) {
        return Ok(slot);
    }
    health::check_can_generate(env, &generator.layout)?;
    let (shared, database) = (env.shared, extension::get_database_oid());
    Ok(&shared.slots
        [shared.generators.write(|state| state.custom_slots.find_or_insert(generator, database))?])
}

/// Whether the node of `generator` is this server's configured node, or belongs to its lease pool.
pub fn is_server_node(generator: &Generator) -> Result<bool> {
    match settings::is_leasing()? {
        true => is_in_pool(&Backend::attach(), generator),
        false => Ok(settings::read_raw_node() == generator.node()),
    }
}

pub fn get_last_id() -> Result<i64> {
    Some(LAST_ID.get()).filter(|&id| id != NO_ID).ok_or(Error::NoLastId)
}

pub(super) fn reset_last_id() {
    LAST_ID.set(NO_ID);
}

pub fn initialize_mark_page() -> Result<()> {
    high_water_mark::initialize_page(&Backend::attach())
}

pub fn confirm_node() -> Result<()> {
    // The EXECUTE privilege is not enough, because default privileges could grant it.
    session::is_superuser().ok_or(Error::SuperuserRequired("confirm the node"))?;
    high_water_mark::confirm_node(&Backend::attach())
}

pub fn repair_clock() -> Result<()> {
    session::is_superuser().ok_or(Error::SuperuserRequired("repair the clock"))?;
    sequence::check_writable("repair the clock")?;
    repair::repair_clock(&Backend::attach())
}
