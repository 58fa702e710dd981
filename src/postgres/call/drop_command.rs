//! The command that fired an event trigger, if it is `DROP EXTENSION`, `DROP SCHEMA` or `DROP OWNED`.

use pgrx::pg_sys::{self, NodeTag, ObjectType};

use super::{Argument, Call};
use crate::model::error::Result;
use crate::postgres::catalog::dependency::Object;

/// The extensions, schemas or roles that the command names. It consumes no SQL argument.
pub struct DropTargets(pub Vec<Object>);

impl<'call> Argument<'call> for DropTargets {
    unsafe fn read(call: &mut Call<'call>, _: &'static str) -> Result<Self> {
        // SAFETY: each node is cast after its tag is checked. These two kinds of `DropStmt` list `String` nodes, and a
        // `DropOwnedStmt` lists `RoleSpec` nodes. A name that does not exist resolves to `InvalidOid`.
        unsafe {
            let trigger =
                cast_node::<pg_sys::EventTriggerData>((*call.info).context, NodeTag::T_EventTriggerData);
            let tree = trigger.map_or_default(|trigger| trigger.parsetree);
            if let Some(command) = cast_node::<pg_sys::DropOwnedStmt>(tree, NodeTag::T_DropOwnedStmt) {
                let find_oid = |role| pg_sys::get_rolespec_oid(role, true);
                return Ok(resolve_list(command.roles, pg_sys::AuthIdRelationId, find_oid));
            }
            let get_name = |name: *const pg_sys::String| (*name).sval;
            Ok(match cast_node::<pg_sys::DropStmt>(tree, NodeTag::T_DropStmt) {
                Some(command) if command.removeType == ObjectType::OBJECT_SCHEMA => {
                    let find_oid = |name| pg_sys::get_namespace_oid(get_name(name), true);
                    resolve_list(command.objects, pg_sys::NamespaceRelationId, find_oid)
                }
                Some(command) if command.removeType == ObjectType::OBJECT_EXTENSION => {
                    let find_oid = |name| pg_sys::get_extension_oid(get_name(name), true);
                    resolve_list(command.objects, pg_sys::ExtensionRelationId, find_oid)
                }
                _ => Self(Vec::new()),
            })
        }
    }
}

/// # Safety
/// `node` must be null or a node that outlives `'a`, and `T` must be the struct of `tag`.
unsafe fn cast_node<'a, T>(node: *mut pg_sys::Node, tag: NodeTag) -> Option<&'a T> {
    // SAFETY: guaranteed by the caller.
    unsafe { (node.as_ref()?.type_ == tag).then(|| &*node.cast()) }
}

/// # Safety
/// `list` must be a list of pointers to `T` that is not empty.
unsafe fn resolve_list<T>(
    list: *mut pg_sys::List,
    class: pg_sys::Oid,
    find_oid: impl Fn(*const T) -> pg_sys::Oid,
) -> DropTargets {
    // SAFETY: guaranteed by the caller, and a list has as many cells as its length.
    unsafe {
        let cells = std::slice::from_raw_parts((*list).elements, (*list).length as usize);
        DropTargets(cells.iter().map(|cell| Object { class, oid: find_oid(cell.ptr_value.cast()) }).collect())
    }
}
