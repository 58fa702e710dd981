//! The IDs that a column already has, for `snowflake_backdate` to continue above.
//!
//! Those of other transactions are in the table, once a lock on the table and node is held. Those of this transaction may
//! not be stored yet, or not be visible to the statement that stores them, so they are also kept in memory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CStr;

use pgrx::PgMemoryContexts;
use pgrx::pg_sys::{self, AccessShareLock, Oid};

use super::Column;
use super::probe::{Probe, Unreadable};
use crate::model::backdate::{self, AssignedIds, PreviousRow};
use crate::model::error::{Error, Result};
use crate::model::layout::Generator;
use crate::model::time::WallTime;
use crate::postgres::catalog::relation::Relation;
use crate::postgres::catalog::scan::{Key, Snapshot};
use crate::postgres::catalog::syscache;
use crate::postgres::encoding;
use crate::postgres::node::table::is_partition;
use crate::postgres::process::{clock, lock};
use crate::postgres::transaction::role;
use crate::postgres::unguarded::GetCurrentStatementStartTimestamp;
use crate::runtime::generator::is_server_node;

/// A root table, a node and a layout.
type ImportKey = (Oid, u64, (u64, u64));

thread_local! {
    static ASSIGNED_IDS: RefCell<HashMap<ImportKey, AssignedIds>> = RefCell::default();
}

/// Passes `access` the IDs that this transaction has assigned.
fn with_assigned_ids<R>(key: ImportKey, access: impl FnOnce(&mut AssignedIds) -> R) -> R {
    struct ResetGuard;
    impl Drop for ResetGuard {
        fn drop(&mut self) {
            ASSIGNED_IDS.take();
        }
    }
    if ASSIGNED_IDS.with_borrow(HashMap::is_empty) {
        PgMemoryContexts::TopTransactionContext.leak_and_drop_on_delete(ResetGuard);
    }
    ASSIGNED_IDS.with_borrow_mut(|imports| access(imports.entry(key).or_default()))
}

/// The state of one partition of a window.
#[derive(Clone, Copy)]
pub struct TableWindow {
    /// The column and the node of the first row's arguments.
    arguments: (Column, u64),
    /// That column, or for a partition the column of its root.
    column: Column,
    root_table: Oid,
    previous: Option<PreviousRow>,
    /// The start of the first search of the table since one found an ID.
    first_min: Option<i64>,
    /// The table has no ID of this node above the previous row's, up to this one.
    searched_max: i64,
}

impl TableWindow {
    /// Checks the arguments. Then waits until every other transaction that has done so for this node and a table with the
    /// same root has ended, so that its IDs are visible.
    pub fn start(mut column: Column, generator: &Generator) -> Result<Self> {
        let arguments = (column, generator.node_id);
        while is_partition(column.table)
            && let Some(parent) = column.list_parents().pop()
        {
            column = parent;
        }
        column.check_backdating(generator)?;
        let root_tables = column.list_root_tables();
        root_tables.iter().for_each(|&root| lock::lock_table_node(root, generator.node_id));
        Ok(Self {
            arguments,
            column,
            root_table: root_tables[0],
            previous: None,
            first_min: None,
            searched_max: -1,
        })
    }

    pub fn backdate_row(&mut self, column: Column, generator: &Generator, at: WallTime) -> Result<i64> {
        if self.arguments != (column, generator.node_id) {
            return Err(Error::BackdateTarget);
        }
        let (layout, mut previous) = (&generator.layout, self.previous);
        let key = (self.root_table, generator.node_id, layout.to_bits());
        let id = backdate::backdate_row(&mut previous, generator, at, |min, max| {
            match with_assigned_ids(key, |ids| {
                ids.find_max(layout, min, max).map(|id| (id, ids.is_below(min)))
            })? {
                (None, should_look_ahead) => self.find_stored_id(generator, min, max, should_look_ahead),
                (id, _) => Ok(id),
            }
        })?;
        backdate::check_id_time(layout, id, clock::from_timestamptz(GetCurrentStatementStartTimestamp()))?;
        with_assigned_ids(key, |ids| ids.insert(layout, id))?;
        self.previous = previous;
        Ok(id)
    }

    /// Returns the table's maximum ID of this node from `min` to `max`, unless an earlier call has returned it.
    ///
    /// A search can read an index of every partition. So it looks ahead as far as the window has advanced, and a range
    /// without keys takes a logarithmic number of searches. The caller disables that among this transaction's IDs, whose
    /// rows may be invisible: every window would read them all.
    fn find_stored_id(
        &mut self,
        generator: &Generator,
        min: i64,
        max: i64,
        should_look_ahead: bool,
    ) -> Result<Option<i64>> {
        if max <= self.searched_max {
            return Ok(None);
        }
        self.searched_max = max;
        let distance = min - *self.first_min.get_or_insert(min);
        if should_look_ahead && distance > 0 {
            let limit = max.saturating_add(distance);
            let next_key = self.column.find_key(min, limit, false, |_| true)?;
            if next_key.is_none_or(|key| key > max) {
                self.searched_max = next_key.map_or(limit, |key| key - 1);
                return Ok(None);
            }
        }
        // If the sequence lies above the node, the range includes the IDs of other nodes.
        let has_node = |id| generator.layout.decode(id).is_ok_and(|fields| fields.node == generator.node());
        let id = self.column.find_key(min, max, true, has_node)?;
        // The next tick probably has one too, and looking ahead would then be a second search.
        self.first_min.take_if(|_| id.is_some());
        Ok(id)
    }
}

impl Column {
    pub fn resolve(table: Oid, name: &CStr) -> Result<Self> {
        let number = syscache::find_column_number(table, name).ok_or_else(|| {
            match syscache::find_relation_name(table) {
                Some(table) => {
                    Error::NoSuchColumn { table, column: encoding::decode(name.to_bytes()).into() }
                }
                None => Error::NoSuchRelation(table.to_u32()),
            }
        })?;
        Ok(Self { table, number })
    }

    /// Checks that the caller may read the column, and that it can store backdated IDs of `generator`.
    fn check_backdating(self, generator: &Generator) -> Result<()> {
        let table = Relation::open(self.table, AccessShareLock);
        let table = table.ok_or(Error::NoSuchRelation(self.table.to_u32()))?.keep_locked();
        // The results reveal IDs that policies hide. An owner could disable those.
        let has_hidden_rows = table.is_row_security_active() && !role::has_privileges_of(table.owner());
        if has_hidden_rows || !table.has_privilege(pg_sys::ACL_SELECT, &[self.number]) {
            return Err(Error::ColumnDenied(self.get_name()));
        }
        if table.find_column_type(self.number) != Some(pg_sys::INT8OID) {
            return Err(Error::NotBigint(self.get_name()));
        }
        if let Some(column) = self.with_layout() {
            column.check_layout(generator.layout)?;
            if self.find_key(0, column.layout.max_legacy_key(), false, |_| true)?.is_some() {
                return Err(Error::BackdateLegacyKeys(self.get_name()));
            }
        }
        let node = generator.node();
        let default_node = self.find_generator_call().and_then(|call| call.datacenter.zip(call.machine));
        if !backdate::has_one_node(&generator.layout)
            && (default_node == Some((node.datacenter, node.machine)) || is_server_node(generator)?)
        {
            return Err(Error::BackdateLiveNode(node.datacenter, node.machine));
        }
        Ok(())
    }

    /// Lists the tables that the column is inherited from and that do not inherit it, or else its own table.
    fn list_root_tables(self) -> Vec<Oid> {
        let roots: Vec<Oid> = self.list_parents().into_iter().flat_map(Self::list_root_tables).collect();
        if roots.is_empty() { vec![self.table] } else { roots }
    }

    /// Returns the minimum key from `min` to `max` that `is_match` accepts, or the maximum if `is_descending`. It reads
    /// the table and its inheritors, whatever the isolation level.
    ///
    /// It can be called for each tick, so it rejects a table that it would have to scan.
    fn find_key(
        self,
        min: i64,
        mut max: i64,
        is_descending: bool,
        is_match: impl Fn(i64) -> bool,
    ) -> Result<Option<i64>> {
        let probe = Probe { snapshot: Snapshot::Latest, is_exhaustive: true };
        let (mut result, mut last_column) = (None, self);
        let outcome = probe.visit_inheritors(self, min, &mut max, false, &mut |table, column, max, _| {
            last_column = column;
            // Otherwise rows could move from a default partition to a new one, after the partitions were listed.
            Relation::open(column.table, AccessShareLock).map(Relation::keep_locked);
            let index = table.open_bigint_index(column.number).ok_or(Unreadable)?;
            let range =
                if is_descending { Key::BetweenDescending(min, *max) } else { Key::Between(min, *max) };
            let key = table.scan(Some(&index), &[range], probe.snapshot, |row| {
                row.get(column.number).filter(|&key| is_match(key))
            });
            match key {
                Some(key) if !is_descending => (result, *max) = (Some(key), key),
                _ => result = result.max(key),
            }
            Ok(())
        });
        outcome.map(|()| result).map_err(|Unreadable| Error::NoIndex(last_column.get_name()))
    }
}
