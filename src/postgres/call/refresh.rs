//! The `REFRESH MATERIALIZED VIEW` statement that fired an event trigger.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::{Argument, Call};
use crate::model::error::{Error, Result};

/// At `ddl_command_start`, this is the server's own copy, which it then executes. It consumes no SQL argument.
pub struct RefreshStatement<'call>(&'call mut pg_sys::RefreshMatViewStmt);

impl<'call> Argument<'call> for RefreshStatement<'call> {
    unsafe fn read(call: &mut Call<'call>, name: &'static str) -> Result<Self> {
        call.take_state();
        // SAFETY: each pointer is null or a node, which is cast to the type of its tag.
        unsafe {
            let has_tag = |node: *mut pg_sys::Node, tag| !node.is_null() && (*node).type_ == tag;
            let context = (*call.info).context;
            has_tag(context, NodeTag::T_EventTriggerData)
                .then(|| (*context.cast::<pg_sys::EventTriggerData>()).parsetree)
                .filter(|&statement| has_tag(statement, NodeTag::T_RefreshMatViewStmt))
                .map(|statement| Self(&mut *statement.cast()))
                .ok_or_else(|| Error::DeclarationMismatch(format!("argument {name}")))
        }
    }
}

impl RefreshStatement<'_> {
    /// Returns `InvalidOid` if the view does not exist.
    pub fn find_view(&self) -> Oid {
        let (lock, flags) = (pg_sys::NoLock as _, pg_sys::RVROption::RVR_MISSING_OK);
        // SAFETY: the statement has a name.
        unsafe { pg_sys::RangeVarGetRelidExtended(self.0.relation, lock, flags, None, null_mut()) }
    }

    /// Adds `CONCURRENTLY`, unless that would fail: with `WITH NO DATA`, or if `owner` cannot create temporary tables.
    pub fn make_concurrent(self, owner: Oid) {
        let privilege = pg_sys::ACL_CREATE_TEMP as pg_sys::AclMode;
        // SAFETY: it accepts any OIDs.
        let result = unsafe {
            let database = pg_sys::MyDatabaseId;
            cfg_select! {
                before_pg16 => pg_sys::pg_database_aclcheck(database, owner, privilege),
                _ => pg_sys::object_aclcheck(pg_sys::DatabaseRelationId, database, owner, privilege),
            }
        };
        self.0.concurrent |= !self.0.skipData && result == pg_sys::AclResult::ACLCHECK_OK;
    }
}
