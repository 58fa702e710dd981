//! Inspects expressions, and replaces their arguments.

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, BoolExpr, Const, NamedArgExpr, Node, NodeTag, Oid, TEXTOID, VARCHAROID, Var};

use super::build::make_list;
use super::node_ref::{Arena, NodeList, NodeRef, View};
use crate::model::layout::Layout;
use crate::postgres::call::datum::Text;

/// A position in the query's text that no parsed node has. It survives copying and folding.
const REDUNDANT_LOCATION: i32 = -2;

/// The field or list cell that points to an argument. The planner owns the parent node, so it may be changed.
#[derive(Clone, Copy)]
pub struct Slot<'plan>(*mut *mut Node, Arena<'plan>);

impl<'plan> Slot<'plan> {
    pub fn get(self) -> NodeRef<'plan> {
        // SAFETY: the slot points to a pointer to a node. Argument lists are never resized, so their cells stay.
        unsafe { self.1.wrap_non_null(*self.0) }
    }

    pub fn set(self, argument: NodeRef<'plan>) {
        assert_eq!(argument.get_type(), self.get().get_type(), "the new argument has another type");
        // SAFETY: as above, and the parent accepts the type.
        unsafe { *self.0 = argument.as_ptr() }
    }
}

impl<'plan> NodeRef<'plan> {
    /// The arguments of a function, an operator, `AND` or `OR`, in the order of the parameters. For a row comparison,
    /// the left row's columns and then the right row's.
    pub fn list_argument_slots(self) -> Vec<Slot<'plan>> {
        let to_slots = |list: NodeList| list.list_cells().map(|cell| Slot(cell.cast(), self.arena));
        if let Some(rows) = self.cast::<pg_sys::RowCompareExpr>() {
            return to_slots(rows.largs()).chain(to_slots(rows.rargs())).collect();
        }
        let arguments = (self.cast::<pg_sys::FuncExpr>().map(|call| call.args()))
            .or_else(|| self.cast::<pg_sys::OpExpr>().map(|call| call.args()))
            .or_else(|| self.cast::<pg_sys::ScalarArrayOpExpr>().map(|call| call.args()))
            .or_else(|| self.cast::<BoolExpr>().map(|call| call.args()));
        let mut slots = arguments.map_or_else(Vec::new, |arguments| to_slots(arguments).collect());
        // Named arguments follow the positional ones, in any order, until constant folding.
        slots.sort_by_key(|slot| slot.get().cast::<NamedArgExpr>().map(|named| named.argnumber));
        for slot in slots.iter_mut().filter(|slot| slot.get().get_tag() == NodeTag::T_NamedArgExpr) {
            // SAFETY: the tag identifies the struct.
            slot.0 = unsafe { &raw mut (*slot.get().as_ptr::<NamedArgExpr>()).arg }.cast();
        }
        slots
    }

    pub fn list_arguments(self) -> Vec<Self> {
        self.list_argument_slots().into_iter().map(Slot::get).collect()
    }

    /// The operands of `connective`, if this is such a node, or else the node itself.
    pub fn split(self, connective: pg_sys::BoolExprType::Type) -> Vec<Self> {
        let joined = self.cast::<BoolExpr>().filter(|joined| joined.boolop == connective);
        joined.map_or_else(|| vec![self], |joined| joined.args().collect())
    }

    /// The elements of an array constructor or constant, if it has at most `max_count`.
    pub fn list_array_elements(self, max_count: usize) -> Option<Vec<Self>> {
        if let Some(array) = self.cast::<pg_sys::ArrayExpr>() {
            return Some(Vec::from_iter(array.elements()))
                .filter(|it| !array.multidims && it.len() <= max_count);
        }
        let value = self.cast_non_null_constant()?.constvalue;
        // SAFETY: the constant is an array if its type has an element type. The outputs have `count` elements.
        unsafe {
            let element_type =
                Some(pg_sys::get_element_type(self.get_type())).filter(|&it| it != pg_sys::InvalidOid)?;
            let (mut size, mut is_by_value, mut alignment) = (0, false, 0);
            pg_sys::get_typlenbyvalalign(element_type, &mut size, &mut is_by_value, &mut alignment);
            let (mut values, mut nulls, mut count) = (null_mut(), null_mut(), 0);
            let array = pg_sys::pg_detoast_datum(value.cast_mut_ptr()).cast();
            pg_sys::deconstruct_array(
                array,
                element_type,
                size.into(),
                is_by_value,
                alignment,
                &mut values,
                &mut nulls,
                &mut count,
            );
            let read = |index| (!*nulls.add(index)).then(|| *values.add(index));
            let make_element = |index| self.arena.make_constant(element_type, size.into(), read(index));
            (is_by_value && count as usize <= max_count)
                .then(|| (0..count as usize).map(make_element).collect())
        }
    }

    /// Whether the planner can prove that `other` is true if this condition is.
    pub fn implies(self, other: Self) -> bool {
        // SAFETY: both are conditions.
        unsafe { pg_sys::predicate_implied_by(make_list(&[other]), make_list(&[self]), false) }
    }

    /// Marks a condition, of comparisons that are joined by `AND` and `OR`, as implied by the query's other conditions.
    pub fn mark_redundant(self) -> Self {
        match self.get_tag() {
            // SAFETY: the tag identifies the struct.
            NodeTag::T_OpExpr => unsafe { (*self.as_ptr::<pg_sys::OpExpr>()).location = REDUNDANT_LOCATION },
            NodeTag::T_BoolExpr => self.list_arguments().into_iter().for_each(|it| _ = it.mark_redundant()),
            _ => {}
        }
        self
    }

    pub fn is_redundant(self) -> bool {
        self.cast::<pg_sys::OpExpr>().is_some_and(|it| it.location == REDUNDANT_LOCATION)
            || self.cast::<BoolExpr>().is_some_and(|it| it.args().all(Self::is_redundant))
    }

    /// The nodes directly below this one, with each list replaced by its elements. Subqueries are not entered.
    pub fn list_children(self) -> Vec<Self> {
        self.collect_children(false)
    }

    fn collect_children(self, enters_query: bool) -> Vec<Self> {
        #[pgrx::pg_guard]
        unsafe extern "C-unwind" fn collect(node: *mut Node, context: *mut c_void) -> bool {
            // SAFETY: the walker passes nodes, and the context that it was given.
            unsafe {
                let (arena, children) = &mut *context.cast::<(Arena, Vec<NodeRef>)>();
                match arena.wrap(node) {
                    Some(list) if list.get_tag() == NodeTag::T_List => children.extend(arena.wrap_list(node)),
                    child => children.extend(child),
                }
            }
            false
        }
        let mut context = (self.arena, Vec::new());
        if enters_query && self.get_tag() == NodeTag::T_Query {
            // SAFETY: as below.
            unsafe { pg_sys::query_tree_walker(self.as_ptr(), Some(collect), (&raw mut context).cast(), 0) };
        } else if !matches!(self.get_tag(), NodeTag::T_Var | NodeTag::T_Const | NodeTag::T_Param) {
            // SAFETY: the context has the type that `collect` expects, and outlives the walk.
            unsafe {
                pg_sys::expression_tree_walker(self.as_ptr(), Some(collect), (&raw mut context).cast())
            };
        }
        context.1
    }

    /// This node and its descendants, in preorder.
    pub fn walk(self) -> impl Iterator<Item = Self> {
        self.walk_descendants(false)
    }

    /// As [`Self::walk`], but if `enters_queries`, also through each query.
    pub fn walk_descendants(self, enters_queries: bool) -> impl Iterator<Item = Self> {
        let (mut root, mut pending) = (Some(self), Vec::new());
        std::iter::from_fn(move || {
            root.take()
                .or_else(|| pending.pop())
                .inspect(|it| pending.extend(it.collect_children(enters_queries).iter().rev()))
        })
    }

    pub fn list_vars(self) -> impl Iterator<Item = View<'plan, Var>> {
        self.walk().filter_map(Self::cast)
    }

    /// The expression without its casts to and from domains, which do not change the value.
    pub fn strip_casts(self) -> Self {
        let input = (self.cast::<pg_sys::RelabelType>().and_then(|cast| cast.arg()))
            .or_else(|| self.cast::<pg_sys::CoerceToDomain>()?.arg());
        input.map_or(self, Self::strip_casts)
    }

    /// Whether the expression can be evaluated any number of times instead of once.
    pub fn is_repeatable(self) -> bool {
        !self.is_volatile() && !self.has_subquery()
    }

    pub fn has_subquery(self) -> bool {
        // SAFETY: it is a node.
        unsafe { pg_sys::contain_subplans(self.as_ptr()) }
    }

    pub fn is_volatile(self) -> bool {
        // SAFETY: it is a node.
        unsafe { pg_sys::contain_volatile_functions(self.as_ptr()) }
    }

    /// Whether this node itself reads the current row or group.
    pub fn is_row_dependent(self) -> bool {
        use NodeTag::*;
        [T_Var, T_PlaceHolderVar, T_Aggref, T_WindowFunc, T_GroupingFunc, T_SubPlan].contains(&self.get_tag())
    }

    pub fn get_type(self) -> Oid {
        // SAFETY: it is a node. One that is not an expression raises an error.
        unsafe { pg_sys::exprType(self.as_ptr()) }
    }

    pub fn is_null_constant(self) -> bool {
        self.cast::<Const>().is_some_and(|constant| constant.constisnull)
    }

    fn cast_non_null_constant(self) -> Option<View<'plan, Const>> {
        self.cast::<Const>().filter(|constant| !constant.constisnull)
    }

    /// The value of a constant of an integer type or `boolean`.
    pub fn read_integer(self) -> Option<i64> {
        self.cast_non_null_constant().filter(|it| it.constbyval).map(|it| it.constvalue.value() as i64)
    }

    pub fn read_text(self) -> Option<Text<'plan>> {
        let text = self.cast_non_null_constant().filter(|it| matches!(it.consttype, TEXTOID | VARCHAROID))?;
        // SAFETY: both types are varlenas.
        Some(unsafe { Text::from_datum(text.constvalue) })
    }

    pub fn read_layout(self) -> Option<Layout> {
        let layout =
            self.cast_non_null_constant().filter(|it| it.constlen as usize == size_of::<Layout>())?;
        // SAFETY: a value of that length is passed by reference, and a `Layout` consists of integers.
        Some(unsafe { layout.constvalue.cast_mut_ptr::<Layout>().read_unaligned() })
    }
}
