//! References to nodes and lists, which cannot outlive the call from the server that found or built them.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

use pgrx::pg_sys::{self, List, ListCell, Node, NodeTag};

/// Proof that the current memory context, and the nodes that the server passed in, are valid for `'plan`.
#[derive(Clone, Copy)]
pub struct Arena<'plan>(PhantomData<&'plan ()>);

impl<'plan> Arena<'plan> {
    /// # Safety
    /// `'plan` must end before the current call from the server returns.
    pub(in crate::postgres) unsafe fn new() -> Self {
        Self(PhantomData)
    }

    /// # Safety
    /// `node` must be null or a node that is valid for `'plan`, and so must every node below it.
    pub(super) unsafe fn wrap<T>(self, node: *mut T) -> Option<NodeRef<'plan>> {
        NonNull::new(node.cast()).map(|pointer| NodeRef { pointer, arena: self })
    }

    /// # Safety
    /// As for [`Arena::wrap`].
    pub(in crate::postgres) unsafe fn wrap_non_null<T>(self, node: *mut T) -> NodeRef<'plan> {
        // SAFETY: guaranteed by the caller.
        unsafe { self.wrap(node) }.expect("the node pointer is not null")
    }

    /// # Safety
    /// As for [`Arena::wrap`], and for each element of `list`.
    pub(in crate::postgres) unsafe fn wrap_list<T>(self, list: *mut T) -> NodeList<'plan> {
        NodeList { list: list.cast(), index: 0, arena: self }
    }
}

/// A node of any type. `==` is PostgreSQL's `equal`.
#[derive(Clone, Copy)]
pub struct NodeRef<'plan> {
    pointer: NonNull<Node>,
    pub arena: Arena<'plan>,
}

impl PartialEq for NodeRef<'_> {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: both are nodes.
        unsafe { pg_sys::equal(self.as_ptr(), other.as_ptr()) }
    }
}

impl<'plan> NodeRef<'plan> {
    pub fn as_ptr<T>(self) -> *mut T {
        self.pointer.as_ptr().cast()
    }

    pub fn get_tag(self) -> NodeTag {
        // SAFETY: every node starts with its tag.
        unsafe { self.pointer.as_ref().type_ }
    }

    /// The node's fields, if it is a `T`. An `OpExpr` can also be `IS DISTINCT FROM`, which shares its struct.
    pub fn cast<T: NodeType>(self) -> Option<View<'plan, T>> {
        // SAFETY: the tag identifies the struct.
        T::TAGS.contains(&self.get_tag()).then(|| View { node: self, fields: unsafe { *self.as_ptr() } })
    }
}

/// A read-only copy of a node's fields. A reference would be invalidated by a change to the node.
#[derive(Clone, Copy)]
pub struct View<'plan, T> {
    node: NodeRef<'plan>,
    fields: T,
}

impl<'plan, T> View<'plan, T> {
    pub fn as_node(&self) -> NodeRef<'plan> {
        self.node
    }
}

impl<T> Deref for View<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fields
    }
}

/// An iterator over the non-null elements of a `List` of nodes. As with `foreach`, the list may grow meanwhile.
#[derive(Clone)]
pub struct NodeList<'plan> {
    list: *mut List,
    index: usize,
    arena: Arena<'plan>,
}

impl<'plan> NodeList<'plan> {
    /// The element with this ordinal, counted from 1.
    pub fn get(&self, ordinal: impl Into<i64>) -> Option<NodeRef<'plan>> {
        let index = usize::try_from(ordinal.into() - 1).ok()?;
        // SAFETY: guaranteed by the caller of `wrap_list`.
        unsafe { self.arena.wrap((*get_cell(self.list, NodeTag::T_List, index)?).ptr_value) }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_null()
    }

    pub fn filter_type<T: NodeType>(self) -> impl Iterator<Item = View<'plan, T>> {
        self.filter_map(NodeRef::cast)
    }

    pub(super) fn list_cells(self) -> impl Iterator<Item = *mut ListCell> + use<> {
        let list = self.list;
        // SAFETY: guaranteed by the caller of `wrap_list`.
        (0..).map_while(move |index| unsafe { get_cell(list, NodeTag::T_List, index) })
    }
}

impl<'plan> Iterator for NodeList<'plan> {
    type Item = NodeRef<'plan>;

    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: guaranteed by the caller of `wrap_list`.
        let node = unsafe { self.arena.wrap((*get_cell(self.list, NodeTag::T_List, self.index)?).ptr_value) };
        self.index += 1;
        node.or_else(|| self.next())
    }
}

/// # Safety
/// `list` must be null or a node. It panics unless the node has this `tag`, which must be that of a list.
unsafe fn get_cell(list: *mut List, tag: NodeTag, index: usize) -> Option<*mut ListCell> {
    // SAFETY: guaranteed by the caller, and a list has `length` cells.
    unsafe {
        assert_eq!(list.cast::<Node>().as_ref()?.type_, tag);
        (index < (*list).length as usize).then(|| (*list).elements.add(index))
    }
}

/// # Safety
/// `list` must be null or a list, and `tag` must be `T_OidList` or `T_IntList`.
unsafe fn read_integers(list: *mut List, tag: NodeTag) -> Vec<u32> {
    // SAFETY: guaranteed by the caller. An OID and an `int` occupy the same bytes of a cell.
    (0..).map_while(|index| unsafe { Some((*get_cell(list, tag, index)?).oid_value.to_u32()) }).collect()
}

/// # Safety
/// Each of `TAGS` must identify nodes of this struct.
pub unsafe trait NodeType: pg_sys::PgNode + Copy {
    const TAGS: &[NodeTag];
}

/// `Type Tag (fields that are nodes) [lists of nodes] {lists of integers: their tag}`
macro_rules! node_types {
    ($($type:ident $($tag:ident)|+ $(($($(#[$node_cfg:meta])? $node:ident),*))?
        $([$($(#[$list_cfg:meta])? $list:ident),*])? $({$($integers:ident: $list_tag:ident),*})?;)*) => {$(
        // SAFETY: PostgreSQL names each tag after its struct.
        unsafe impl NodeType for pg_sys::$type {
            const TAGS: &[NodeTag] = &[$(NodeTag::$tag),+];
        }

        #[allow(non_snake_case, clippy::extra_unused_lifetimes)]
        impl<'plan> View<'plan, pg_sys::$type> {
            $($($(#[$node_cfg])? pub fn $node(&self) -> Option<NodeRef<'plan>> {
                // SAFETY: the field was copied from a valid node.
                unsafe { self.node.arena.wrap(self.fields.$node) }
            })*)?
            $($($(#[$list_cfg])? pub fn $list(&self) -> NodeList<'plan> {
                // SAFETY: as above.
                unsafe { self.node.arena.wrap_list(self.fields.$list) }
            })*)?
            $($(pub fn $integers(&self) -> Vec<u32> {
                // SAFETY: as above.
                unsafe { read_integers(self.fields.$integers, NodeTag::$list_tag) }
            })*)?
        }
    )*};
}

node_types! {
    Aggref T_Aggref [args]; BoolExpr T_BoolExpr [args]; BooleanTest T_BooleanTest; CaseExpr T_CaseExpr (arg);
    AlterSeqStmt T_AlterSeqStmt; ArrayCoerceExpr T_ArrayCoerceExpr (arg); CallStmt T_CallStmt (funcexpr);
    CreateTableAsStmt T_CreateTableAsStmt (query); MergeAction T_MergeAction (qual) [targetList];
    SubscriptingRef T_SubscriptingRef (refexpr) [refupperindexpr]; CaseTestExpr T_CaseTestExpr;
    CoerceToDomain T_CoerceToDomain (arg); CoerceViaIO T_CoerceViaIO (arg);
    CommonTableExpr T_CommonTableExpr (ctequery); Const T_Const; FieldSelect T_FieldSelect (arg);
    FromExpr T_FromExpr [fromlist, quals]; FuncExpr T_FuncExpr [args]; JoinExpr T_JoinExpr (larg, rarg) [quals];
    NamedArgExpr T_NamedArgExpr; NullTest T_NullTest (arg); OpExpr T_OpExpr | T_DistinctExpr [args];
    OnConflictExpr T_OnConflictExpr (onConflictWhere) [onConflictSet]; PlaceHolderVar T_PlaceHolderVar (phexpr);
    PlanInvalItem T_PlanInvalItem; PlannerParamItem T_PlannerParamItem (item); RangeTblRef T_RangeTblRef;
    RangeTblFunction T_RangeTblFunction (funcexpr); RelabelType T_RelabelType (arg);
    SubLink T_SubLink (subselect, testexpr);
    RowCompareExpr T_RowCompareExpr [largs, rargs] {opnos: T_OidList}; ScalarArrayOpExpr T_ScalarArrayOpExpr [args];
    SetOperationStmt T_SetOperationStmt (larg, rarg); SortGroupClause T_SortGroupClause;
    SubPlan T_SubPlan (testexpr) [args] {parParam: T_IntList, setParam: T_IntList};
    SupportRequestSimplify T_SupportRequestSimplify (fcall); TargetEntry T_TargetEntry (expr);
    ArrayExpr T_ArrayExpr [elements]; IndexOptInfo T_IndexOptInfo [indexprs]; IndexPath T_IndexPath;
    RestrictInfo T_RestrictInfo (clause);
    WindowClause T_WindowClause; WindowFunc T_WindowFunc [args]; Param T_Param; Var T_Var;
    RangeTblEntry T_RangeTblEntry (subquery) [functions, joinaliasvars, securityQuals, values_lists,
        #[cfg(not(before_pg18))] groupexprs];
    Query T_Query (jointree, havingQual, limitCount, limitOffset, onConflict, setOperations, utilityStmt,
        #[cfg(not(before_pg17))] mergeJoinCondition)
        [cteList, groupClause, mergeActionList, returningList, rtable, targetList,
        windowClause, withCheckOptions];
}
