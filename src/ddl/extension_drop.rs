//! Rejects a command that drops the extension, if its `CASCADE` deletes data from a table that it does not target.
//!
//! A command *targets* the objects that it names or whose owner it names, the tables of a targeted schema or extension,
//! and their partitions and child tables. A table that is dropped with the type or function of its partition key is not
//! targeted. Neither is a user's table in the extension's own schema, nor an extension that requires a targeted one.
//!
//! No event trigger of the extension outlives the command, so the checks run in the object access hook:
//!
//! - Privileges have been checked, and `performMultipleDeletions` locks every affected table before it deletes. The latest
//!   snapshot then has all rows that can ever be committed.
//! - It deletes an object after all that depend on it. So the first loss is recorded, and is raised only if the
//!   extension's own deletion follows.
//! - It can delete a column and later its table, so the deletion of a column does not show that the table remains.

use std::cell::RefCell;
use std::rc::Rc;

use pgrx::pg_sys::{self, Oid};

use super::serial;
use crate::model::error::{Error, Result};
use crate::planner::column::Column;
use crate::postgres::catalog::dependency::Object;
use crate::postgres::catalog::extension;
use crate::postgres::catalog::relation::Relation;
use crate::postgres::catalog::scan::Snapshot;
use crate::postgres::unguarded::GetCurrentStatementStartTimestamp;

struct DropCommand {
    statement_start: i64,
    extension: Object,
    /// The named objects and roles, and the extension.
    targets: Vec<Object>,
    first_loss: RefCell<Option<Error>>,
}

thread_local! {
    static COMMAND: RefCell<Option<Rc<DropCommand>>> = RefCell::default();
}

pub fn start_command(mut targets: Vec<Object>) {
    COMMAND.set(extension::find_extension_oid().map(|oid| {
        let extension = Object { class: pg_sys::ExtensionRelationId, oid };
        targets.push(extension);
        let statement_start = GetCurrentStatementStartTimestamp();
        Rc::new(DropCommand { statement_start, extension, targets, first_loss: RefCell::default() })
    }));
}

/// `object` is about to be deleted, or its column `number` unless that is 0.
pub fn check_deletion(object: Object, number: i16) -> Result<()> {
    let is_current =
        |command: &Rc<DropCommand>| command.statement_start == GetCurrentStatementStartTimestamp();
    let Some(command) = COMMAND.with_borrow(Clone::clone).filter(is_current) else { return Ok(()) };
    if object == command.extension {
        COMMAND.take();
        return command.first_loss.take().map_or(Ok(()), Err);
    }
    if object.class == pg_sys::RelationRelationId && command.first_loss.borrow().is_none() {
        command.first_loss.replace(command.find_loss(object, number));
    }
    Ok(())
}

impl DropCommand {
    /// Returns the error for deleting the relation `object`, or its column `number` unless that is 0.
    fn find_loss(&self, object: Object, number: i16) -> Option<Error> {
        if self.is_targeted(object, &mut Vec::new()) {
            return None;
        }
        let relation = Relation::open(object.oid, pg_sys::AccessExclusiveLock)?.keep_locked();
        if number == 0 {
            return (is_protected(&relation) && has_rows(&relation))
                .then(|| Error::DropLosesData(Error::quote(&relation.name())));
        }
        if has_rows(&relation) {
            return Some(Error::DropLosesData(Column { table: object.oid, number }.get_name().to_string()));
        }
        self.find_field_loss(relation.row_type())
    }

    /// Values of `type_oid` lose a field. Searches the columns that store them, also inside arrays, domains and rows.
    fn find_field_loss(&self, type_oid: Oid) -> Option<Error> {
        let dependents = Object { class: pg_sys::TypeRelationId, oid: type_oid }.list_dependents();
        dependents.into_iter().find_map(|(object, number)| match object.class {
            pg_sys::TypeRelationId => self.find_field_loss(object.oid),
            pg_sys::RelationRelationId if number > 0 => self.find_loss(object, number),
            _ => None,
        })
    }

    fn is_targeted(&self, object: Object, visited: &mut Vec<Object>) -> bool {
        if visited.contains(&object) {
            return false;
        }
        visited.push(object);
        let is_target_role = |oid| self.targets.contains(&Object { class: pg_sys::AuthIdRelationId, oid });
        let can_contain = |container: &Object| match container.class {
            pg_sys::NamespaceRelationId | pg_sys::RelationRelationId => true,
            pg_sys::ExtensionRelationId => object.class == pg_sys::RelationRelationId,
            _ => false,
        };
        self.targets.contains(&object)
            || object.find_owner().is_some_and(is_target_role)
            || object
                .list_referenced()
                .into_iter()
                .map(|(referenced, _)| referenced)
                .filter(can_contain)
                .any(|it| self.is_targeted(it, visited))
    }
}

/// Like a view, a materialized view may be dropped with a function that it calls, unless it has a `snowflake_serial`.
fn is_protected(relation: &Relation) -> bool {
    let mut numbers = 1..=relation.list_column_types().len() as i16;
    !relation.is_kind(pg_sys::RELKIND_MATVIEW)
        || numbers.any(|number| serial::is_serial(relation.oid(), number))
}

/// A partitioned table has none: the hook is called for each partition.
fn has_rows(relation: &Relation) -> bool {
    if relation.is_other_temp() {
        return relation.count_blocks() > 0;
    }
    (relation.is_kind(pg_sys::RELKIND_RELATION) || relation.is_kind(pg_sys::RELKIND_MATVIEW))
        && relation.scan(None, &[], Snapshot::Latest, |_| Some(())).is_some()
}
