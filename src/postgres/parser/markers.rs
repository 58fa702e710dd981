//! Makes the parser call its hook for column references where it would not: before it expands `*`, and for
//! `(row).field`.
//!
//! Each marker is a reference whose first name is empty, which no user can write.

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, A_Indirection, ColumnRef, Node, NodeTag, ResTarget};
use pgrx::{PgBox, pg_guard};

use super::constants::allocate_string;
use crate::postgres::node::{Arena, NodeRef};

pub(super) enum Marker {
    /// `"".*`, which precedes a `*`. It must expand to no columns.
    BeforeStar,
    /// It replaces this selection of a field.
    Field(*mut Node),
}

/// # Safety
/// `reference` must be valid.
pub(super) unsafe fn read_marker(reference: *mut ColumnRef) -> Option<Marker> {
    // SAFETY: guaranteed by the caller. The first field is a `String` if there is a second.
    unsafe {
        let fields = Arena::new().wrap_list((*reference).fields);
        let (first, second) = (fields.get(1)?, fields.get(2)?);
        let is_field = second.get_tag() == NodeTag::T_A_Indirection;
        (*(*first.as_ptr::<pg_sys::String>()).sval == 0)
            .then(|| if is_field { Marker::Field(second.as_ptr()) } else { Marker::BeforeStar })
    }
}

/// # Safety
/// `statement` must be a raw parse tree that the caller may change.
pub(super) unsafe fn add_markers(statement: *mut Node) {
    use NodeTag::*;
    // SAFETY: guaranteed by the caller. A tag identifies each struct, and the walker knows no other kind of statement.
    unsafe {
        match (*statement).type_ {
            T_SelectStmt | T_InsertStmt | T_UpdateStmt | T_DeleteStmt | T_MergeStmt | T_FuncCall => {
                // Only C may call `visit_node`: its guard raises an error with `longjmp`, which would skip Rust's
                // frames.
                pg_sys::raw_expression_tree_walker(statement, Some(visit_node), null_mut());
            }
            T_CallStmt => add_markers((*statement.cast::<pg_sys::CallStmt>()).funccall.cast()),
            T_CreateTableAsStmt => add_markers((*statement.cast::<pg_sys::CreateTableAsStmt>()).query),
            T_DeclareCursorStmt => add_markers((*statement.cast::<pg_sys::DeclareCursorStmt>()).query),
            T_ExplainStmt => add_markers((*statement.cast::<pg_sys::ExplainStmt>()).query),
            _ => {}
        }
    }
}

/// # Safety
/// Each of `fields` must be a node.
unsafe fn make_marker(fields: &[*mut Node]) -> ColumnRef {
    // SAFETY: guaranteed by the caller.
    let fields = unsafe {
        let empty_name = pg_sys::lappend(null_mut(), pg_sys::makeString(allocate_string("")).cast());
        fields.iter().fold(empty_name, |list, field| pg_sys::lappend(list, field.cast()))
    };
    ColumnRef { type_: NodeTag::T_ColumnRef, fields, location: -1 }
}

#[pg_guard]
unsafe extern "C-unwind" fn visit_node(node: *mut Node, context: *mut c_void) -> bool {
    const { assert!(size_of::<ColumnRef>() <= size_of::<A_Indirection>()) };
    // SAFETY: the walker passes null or a node of a raw parse tree. A tag identifies each struct.
    unsafe {
        pg_sys::raw_expression_tree_walker(node, Some(visit_node), context);
        let has_tag = |node: *mut Node, tag| node.as_ref().is_some_and(|node| node.type_ == tag);
        let is_star = |target: NodeRef| {
            let value =
                (target.get_tag() == NodeTag::T_ResTarget).then(|| (*target.as_ptr::<ResTarget>()).val);
            let reference = value.filter(|&it| has_tag(it, NodeTag::T_ColumnRef));
            let first_field =
                reference.and_then(|it| Arena::new().wrap_list((*it.cast::<ColumnRef>()).fields).next());
            first_field.is_some_and(|field| field.get_tag() == NodeTag::T_A_Star)
        };
        if has_tag(node, NodeTag::T_List) && Arena::new().wrap_list(node).any(is_star) {
            let (mut reference, mut target) =
                (PgBox::<ColumnRef>::alloc0(), PgBox::<ResTarget>::alloc_node(NodeTag::T_ResTarget));
            *reference = make_marker(&[PgBox::<Node>::alloc_node(NodeTag::T_A_Star).into_pg()]);
            target.val = reference.into_pg().cast();
            // A list that is not empty grows in place.
            pg_sys::lcons(target.into_pg().cast(), node.cast());
        } else if has_tag(node, NodeTag::T_A_Indirection)
            && let Some(name) = Arena::new().wrap_list((*node.cast::<A_Indirection>()).indirection).last()
            && name.get_tag() == NodeTag::T_String
        {
            let mut original = PgBox::<A_Indirection>::alloc0();
            *original = *node.cast();
            // The parser names an output column after the last field.
            *node.cast() = make_marker(&[original.into_pg().cast(), name.as_ptr()]);
        }
    }
    false
}
