//! Finds the extension's objects in this database, independently of `search_path`.

use pgrx::pg_sys::{self, ExtensionNameIndexId, ExtensionRelationId, Oid};

use super::relation::Relation;
use super::scan::{ColumnValue, Key, Snapshot, scan_catalog};
use super::syscache;
use crate::model::error::{Error, Result};
use crate::postgres::backend_local::BackendLocal;

type CachedOid = BackendLocal<Option<Oid>>;

static MARK: CachedOid = BackendLocal::new(None);
static KEYS: CachedOid = BackendLocal::new(None);
static KEY_STORE: CachedOid = BackendLocal::new(None);
static COUNTERS: CachedOid = BackendLocal::new(None);

/// Called when `relation` changes or is dropped. `InvalidOid` means every relation.
pub(super) fn invalidate_oid(relation: Oid) {
    for cache in [&MARK, &KEYS, &KEY_STORE, &COUNTERS] {
        cache.update(|oid| oid.filter(|&oid| relation != pg_sys::InvalidOid && relation != oid));
    }
}

/// Finds the relation in `extconfig` that satisfies `is_match`. Its schema is ignored, because that depends on the
/// installed version of the extension.
fn find_dumped_relation(is_match: impl Fn(Oid) -> bool) -> Option<Oid> {
    let relations: Vec<Oid> = read_extension_column(pg_sys::Anum_pg_extension_extconfig)?;
    relations.into_iter().find(|&oid| is_match(oid))
}

fn open_relation(
    cache: &CachedOid,
    lock: u32,
    find_oid: impl Fn() -> Option<Oid> + Copy,
) -> Option<Relation> {
    let mut oid = cache.get().or_else(find_oid)?;
    loop {
        cache.set(Some(oid));
        let relation = Relation::open(oid, lock);
        // Acquiring the lock processes pending invalidations, so the relation may have been replaced. As in
        // `RangeVarGetRelidExtended`, two equal lookups end the loop, however often caches are flushed.
        match cache.get().or_else(find_oid)? {
            current_oid if current_oid == oid => return relation,
            current_oid => oid = current_oid,
        }
    }
}

/// Reads a column of the extension's row in pg_extension.
fn read_extension_column<T: ColumnValue>(column: u32) -> Option<T> {
    let keys = [Key::Name(c"pg_snowflake")];
    scan_catalog(ExtensionRelationId, ExtensionNameIndexId, &keys, Snapshot::Catalog, |row| row.get(column))
}

/// Opens the high-water mark's sequence, even if it was renamed: it is the only sequence registered for dumps.
///
/// The lock conflicts with `ALTER SEQUENCE`, which copies the page to a new file. It is held only while the
/// page is in use, so DDL does not queue behind a long transaction with every other caller behind it.
pub fn open_high_water_mark() -> Result<Relation> {
    // SAFETY: it accepts any OID.
    let is_sequence = |oid| unsafe { pg_sys::get_rel_relkind(oid) as u8 == pg_sys::RELKIND_SEQUENCE };
    let relation = open_relation(&MARK, pg_sys::RowExclusiveLock, || find_dumped_relation(is_sequence));
    let relation = relation.ok_or(Error::ObjectMissing("sequence snowflake_mark"))?;
    relation.is_permanent().then_some(relation).ok_or(Error::MarkUnlogged)
}

fn open_table(cache: &CachedOid, lock: u32, name: &str) -> Option<Relation> {
    let has_name = |oid| syscache::find_relation_name(oid).as_deref() == Some(name);
    open_relation(cache, lock, || find_dumped_relation(has_name))
        .filter(|table| table.is_kind(pg_sys::RELKIND_RELATION))
}

pub fn open_keys() -> Option<Relation> {
    open_table(&KEYS, pg_sys::AccessShareLock, "snowflake_keys")
}

/// Opens `pgsnowflake.key_store`. Before 0.3.0, a relation of that name is a user's, and this returns `None`.
pub fn open_key_store(lock: u32) -> Option<Relation> {
    // SAFETY: the names are C strings, and each function accepts any OID.
    let find_oid = || unsafe {
        let schema = pg_sys::get_namespace_oid(c"pgsnowflake".as_ptr(), true);
        let oid = pg_sys::get_relname_relid(c"key_store".as_ptr(), schema);
        let extension = find_extension_oid()?;
        (pg_sys::getExtensionOfObject(pg_sys::RelationRelationId, oid) == extension).then_some(oid)
    };
    open_relation(&KEY_STORE, lock, find_oid).filter(|store| store.is_kind(pg_sys::RELKIND_MATVIEW))
}

pub fn open_counters() -> Option<Relation> {
    open_table(&COUNTERS, pg_sys::RowExclusiveLock, "snowflake_counters")
}

pub fn find_extension_oid() -> Option<Oid> {
    read_extension_column(pg_sys::Anum_pg_extension_oid)
}

/// The schema that the user chose for the extension.
pub fn find_schema() -> Option<Oid> {
    read_extension_column(pg_sys::Anum_pg_extension_extnamespace)
}

pub fn get_database_oid() -> u32 {
    // SAFETY: reads a variable of this backend.
    unsafe { pg_sys::MyDatabaseId }.to_u32()
}
