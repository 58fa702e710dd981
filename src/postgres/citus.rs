//! Whether this backend belongs to a Citus cluster. Nothing here calls Citus, so it need not be installed.

use std::ffi::CStr;

use pgrx::pg_sys;

use super::catalog::relation::Relation;
use super::catalog::scan::Snapshot;

/// Whether Citus opened this backend, for a task or for `run_command_on_workers` and its variants. Citus itself
/// decides that by these prefixes of `application_name`, in `DetermineCitusBackendType`.
pub fn is_task_backend() -> bool {
    // SAFETY: a backend has one thread, and the setting is null or a C string.
    let name = unsafe { pg_sys::application_name.as_ref().map(|first| CStr::from_ptr(first).to_bytes()) };
    name.is_some_and(|name| {
        name.starts_with(b"citus_internal gpid=") || name.starts_with(b"citus_run_command gpid=")
    })
}

/// Opens Citus's `pg_dist_local_group`, if this database has it. Only a superuser can add a table to `pg_catalog`.
fn open_local_group() -> Option<Relation> {
    let (name, schema) = (c"pg_dist_local_group", pg_sys::PG_CATALOG_NAMESPACE.into());
    // SAFETY: the name is a C string, and SQL functions run inside a transaction.
    let oid = unsafe { pg_sys::get_relname_relid(name.as_ptr(), schema) };
    (oid != pg_sys::InvalidOid).then(|| Relation::open(oid, pg_sys::AccessShareLock))?
}

/// Whether this database is a worker that has Citus's metadata, and so accepts queries on distributed tables.
/// The group ID is 0 on the coordinator, and on a worker without metadata.
pub fn is_worker() -> bool {
    let group_id = |table: Relation| table.scan(None, &[], Snapshot::Catalog, |row| row.get::<i32>(1));
    open_local_group().and_then(group_id).is_some_and(|group_id| group_id != 0)
}
