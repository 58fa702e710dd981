//! The part of a foreign key that references one partition.

use pgrx::pg_sys::{self, Oid};

use super::relation::Relation;

/// Raises 55006 if `table` has pending trigger events, or a query of this session uses it. `DETACH` does not, and it drops
/// the trigger that would check at commit whether a deleted row is still referenced.
pub fn reject_deferred_checks(table: Oid) {
    let Some(table) = Relation::open(table, pg_sys::AccessShareLock) else { return };
    // SAFETY: the relation is open once, as the function requires.
    unsafe { pg_sys::CheckTableNotInUse(table.raw(), c"DETACH PARTITION".as_ptr()) }
}

/// Drops the row of `pg_constraint` that a foreign key has for one partition of the table that it references, with its
/// triggers and the rows for that partition's own partitions.
///
/// `DetachPartitionFinalize` does the same, and no SQL command does it alone. The caller must hold exclusive locks on
/// both tables, and must detach the partition in this transaction.
pub fn drop_partition_reference(constraint: Oid) {
    let catalog = pg_sys::ConstraintRelationId;
    let address = pg_sys::ObjectAddress { classId: catalog, objectId: constraint, objectSubId: 0 };
    let dependency_type = pg_sys::DependencyType::DEPENDENCY_INTERNAL as _;
    // SAFETY: the only pointer is to `address`, which outlives the call. An unknown OID raises an error.
    unsafe {
        pg_sys::ConstraintSetParentConstraint(constraint, Oid::INVALID, Oid::INVALID);
        pg_sys::deleteDependencyRecordsForClass(catalog, constraint, catalog, dependency_type);
        pg_sys::CommandCounterIncrement();
        pg_sys::performDeletion(&address, pg_sys::DropBehavior::DROP_RESTRICT, 0);
        pg_sys::CommandCounterIncrement();
    }
}
