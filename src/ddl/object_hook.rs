//! Checks each object that a command on a table or a domain creates or drops, or that is dropped with the extension.
//!
//! An event trigger enables a hook that PostgreSQL calls for each such object. That includes the copies on partitions,
//! and those that `ALTER COLUMN ... TYPE` recreates. So the cost depends only on the objects that a statement changes.
//! Where the event trigger does not fire, as under `pg_upgrade`, nothing is rejected.

use pgrx::pg_sys::ObjectAccessType::{self, OAT_DROP, OAT_POST_ALTER, OAT_POST_CREATE};
use pgrx::pg_sys::{self, Oid};

use super::{default_change, extension_drop, serial};
use crate::model::error::Result;
use crate::planner::column::Column;
use crate::postgres::catalog::dependency::Object;
use crate::postgres::catalog::object_access;

pub fn start_command() {
    default_change::start_command();
    object_access::handle_during_statement(dispatch_access);
}

/// The handler is the same for every command, because a user's event trigger can run one inside another.
pub fn start_drop_command(targets: Vec<Object>) {
    extension_drop::start_command(targets);
    object_access::handle_during_statement(dispatch_access);
}

fn dispatch_access(access: ObjectAccessType::Type, class: Oid, object: Oid, sub_id: i32) -> Result<()> {
    let column = Column { table: object, number: sub_id as i16 };
    match (access, class) {
        (OAT_POST_CREATE, pg_sys::ConstraintRelationId) => serial::check_constraint(object)?,
        (OAT_POST_CREATE, pg_sys::RelationRelationId) => default_change::record_new_column(column),
        // A new default is identified by its column, and a dropped one by its own OID.
        (OAT_POST_CREATE, pg_sys::AttrDefaultRelationId) => default_change::record_change(column),
        (OAT_DROP, pg_sys::AttrDefaultRelationId) => default_change::record_drop(object),
        (OAT_DROP, _) => extension_drop::check_deletion(Object { class, oid: object }, column.number)?,
        (OAT_POST_ALTER, pg_sys::InheritsRelationId) => default_change::record_new_parent(object),
        (OAT_POST_ALTER, pg_sys::TypeRelationId) => default_change::record_domain_change(object),
        _ => {}
    }
    Ok(())
}
