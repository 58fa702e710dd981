//! The extension's one segment of dynamic shared memory, which a backend attaches on first use.
//!
//! The postmaster discards it when any backend crashes, so it lasts for exactly one incarnation of the server.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicBool;

use pgrx::{pg_guard, pg_sys};

use super::lock::Locked;
use super::server;
use super::worker::WorkerLatch;
use crate::model::counter::Counter;
use crate::model::error::{Error, Result};
use crate::model::generator::clock_monitor::ClockMonitor;
use crate::model::generator::environment::WatermarkState;
use crate::model::generator::slots::{self, CustomSlots, SLOT_COUNT, Slot};
use crate::model::generator::writer_id::WriterId;
use crate::model::layout::Generator;
use crate::model::lease::state::LeaseState;
use crate::model::progress::ProgressTable;
use crate::model::tickets::table::{Block, TICKET_SLOT_COUNT};
use crate::postgres::backend_local::BackendLocal;
use crate::postgres::call::report;
use crate::postgres::transaction::subtransaction;

/// Never changes: two libraries with separate segments would each count from the clock, and generate the same IDs.
pub(super) const NAME: &CStr = c"pg_snowflake";
/// Never changes, so that any later version can map the segment and read its version number.
pub(super) const SIZE: usize = 4_000_000;
/// Backends may load another library while the server runs. Increase this with any change to the layout or the meaning
/// of [`SharedState`], including how slots are assigned. 0.1.0 has 1, and 0.2.0 has a value with the top bit set.
pub(super) const VERSION: u32 = 2;

#[derive(Default)]
#[repr(C)]
pub struct GeneratorState {
    pub watermarks: WatermarkState,
    pub lease: LeaseState,
    pub custom_slots: CustomSlots,
}

#[repr(C, align(128))]
pub struct CachePadded<T>(pub T);

/// Every type in here is `repr(C)` or `repr(transparent)`, so the layout does not depend on the compiler.
#[repr(C)]
pub struct SharedState {
    /// The first field in every version.
    pub(super) version: u32,
    tranche_id: c_int,
    pub writer_id: WriterId,
    pub clock_monitor: ClockMonitor,
    pub is_mark_file_durable: AtomicBool,
    pub lease_worker: WorkerLatch,
    pub generators: Locked<GeneratorState>,
    pub slots: [Slot; SLOT_COUNT],
    pub ticket_table: Locked<[Block; TICKET_SLOT_COUNT]>,
    /// Not [`CachePadded`]: hashing makes it unlikely that two busy counters share a cache line.
    pub ticket_counters: [Counter; TICKET_SLOT_COUNT],
    pub uuid_counter: CachePadded<Counter>,
    pub adoptions: ProgressTable,
}

const _: () = assert!(size_of::<SharedState>() <= SIZE);

static ATTACHED: BackendLocal<Option<&SharedState>> = BackendLocal::new(None);

impl SharedState {
    /// Returns the slot of `generator`, unless it has a custom layout and has never been used.
    pub fn find_slot(&self, generator: &Generator) -> Option<&Slot> {
        let find_custom_slot = || self.generators.read(|state| state.custom_slots.find_slot(generator));
        slots::find_preset_slot(generator).or_else(find_custom_slot).map(|index| &self.slots[index])
    }

    /// Raises an error if a library of another version created the shared memory.
    #[inline(always)]
    pub fn get() -> &'static Self {
        // SAFETY: the error aborts the transaction.
        ATTACHED.get().unwrap_or_else(|| unsafe { attach() }.unwrap_or_else(|error| report::raise(error)))
    }

    /// Like `get`, but returns that error, and the transaction can continue.
    pub fn try_get() -> Result<&'static Self> {
        // Before 17 no lock is left held, and a parallel operation cannot start a subtransaction.
        let needs_rollback = cfg!(not(before_pg17));
        // SAFETY: the rollback releases any LWLock. The mapping is pinned, so it survives that.
        let attach = || unsafe { attach() };
        match ATTACHED.get() {
            Some(shared) => Ok(shared),
            None if needs_rollback => subtransaction::run_and_roll_back(attach),
            None => attach(),
        }
    }
}

/// # Safety
/// After an error, the caller must abort the transaction or subtransaction.
#[cold]
unsafe fn attach() -> Result<&'static SharedState> {
    // SAFETY: the mapping is initialized, page-aligned and pinned until the backend exits. Every version starts with
    // its number. All mutable data in it is atomic or in an `UnsafeCell`.
    unsafe {
        let address = map_segment().filter(|address| *address.cast::<u32>() == VERSION);
        let shared = &*address.ok_or(Error::SharedMemoryVersion)?.cast::<SharedState>();
        #[cfg(before_pg19)]
        pg_sys::LWLockRegisterTranche(shared.tranche_id, NAME.as_ptr());
        ATTACHED.set(Some(shared));
        Ok(shared)
    }
}

/// # Safety
/// `address` must be a new segment that can contain a `SharedState`.
#[pg_guard]
unsafe extern "C-unwind" fn initialize(address: *mut c_void) {
    let (shared, major_version) = (address.cast::<SharedState>(), pg_sys::PG_VERSION_NUM / 10_000);
    let (start, monotonic_start) = server::get_postmaster_start();
    // SAFETY: no other process sees the segment yet. The fields that stay zero contain only numbers and pointers.
    unsafe {
        shared.write_bytes(0, 1);
        let tranche_id = pg_sys::LWLockNewTrancheId(
            #[cfg(not(before_pg19))]
            NAME.as_ptr(),
        );
        ((*shared).version, (*shared).tranche_id) = (VERSION, tranche_id);
        (*shared).writer_id = WriterId::new(major_version, server::get_system_identifier(), rand::random());
        (*shared).clock_monitor.expected_time.advance_to(start, monotonic_start);
        Locked::initialize(&raw mut (*shared).generators, tranche_id).write(GeneratorState::default());
        Locked::initialize(&raw mut (*shared).ticket_table, tranche_id);
    }
}

/// Returns the segment's address, or `None` if it has another size, as it does if 0.1.0 or 0.2.0 created it.
///
/// # Safety
/// After `None`, the caller must abort the transaction or subtransaction:
/// `GetNamedDSMSegment` raises that error, which has no SQLSTATE, while it holds an LWLock.
#[cfg(not(before_pg17))]
unsafe fn map_segment() -> Option<*mut c_void> {
    #[cfg(not(before_pg19))]
    unsafe extern "C-unwind" fn initialize(address: *mut c_void, _argument: *mut c_void) {
        // SAFETY: it has the same safety contract.
        unsafe { self::initialize(address) }
    }
    // SAFETY: PostgreSQL runs `initialize` once, under its own lock, and pins the segment and the mapping.
    let map = || unsafe {
        pg_sys::GetNamedDSMSegment(
            NAME.as_ptr(),
            SIZE,
            Some(initialize),
            &mut false,
            #[cfg(not(before_pg19))]
            std::ptr::null_mut(),
        )
    };
    let size_mismatch = pgrx::PgSqlErrorCode::ERRCODE_INTERNAL_ERROR;
    pgrx::PgTryBuilder::new(|| Some(map())).catch_when(size_mismatch, |_| None).execute()
}

/// Before 17, the segment's handle is stored in the spare space of the main shared memory, and any size can be mapped.
///
/// # Safety
/// No precondition. The signature matches that for later versions.
#[cfg(before_pg17)]
unsafe fn map_segment() -> Option<*mut c_void> {
    // SAFETY: the lock serializes creation, and an error releases it. The handle stays 0, which is
    // DSM_HANDLE_INVALID, until the segment is initialized and pinned, so a failed attempt is repeated.
    unsafe {
        let (lock, mut exists) = (pg_sys::AddinShmemInitLock!().get(), false);
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        let handle = pg_sys::ShmemInitStruct(NAME.as_ptr(), size_of::<pg_sys::dsm_handle>(), &mut exists);
        let handle = handle.cast::<pg_sys::dsm_handle>();
        if !exists || *handle == 0 {
            *handle = 0;
            let segment = pg_sys::dsm_create(SIZE, 0);
            initialize(pg_sys::dsm_segment_address(segment));
            pg_sys::dsm_pin_segment(segment);
            *handle = pg_sys::dsm_segment_handle(segment);
        }
        let mapped = pg_sys::dsm_find_mapping(*handle);
        let segment = if mapped.is_null() { pg_sys::dsm_attach(*handle) } else { mapped };
        pg_sys::LWLockRelease(lock);
        assert!(!segment.is_null(), "a pinned segment can be attached");
        pg_sys::dsm_pin_mapping(segment);
        Some(pg_sys::dsm_segment_address(segment))
    }
}
