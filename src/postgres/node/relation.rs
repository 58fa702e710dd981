//! A relation in `FROM`, or one of its partitions, whose paths the planner has just built.

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys::{
    self, EquivalenceClass, EquivalenceMember, List, ParamPathInfo, RelOptInfo, RestrictInfo,
};

use super::build::{Strategy, make_list};
use super::node_ref::{NodeList, NodeRef, View};
use super::query::QueryLevel;

/// A `RelOptInfo` that has a range table entry.
#[derive(Clone, Copy)]
pub struct BaseRelation<'plan> {
    pub(super) raw: *mut RelOptInfo,
    pub level: QueryLevel<'plan>,
}

/// A condition, with the planner's information about where it may be evaluated.
pub type Restriction<'plan> = View<'plan, RestrictInfo>;

impl Restriction<'_> {
    pub fn is_same(&self, other: &Self) -> bool {
        self.as_node().as_ptr::<RestrictInfo>() == other.as_node().as_ptr()
    }

    pub fn is_join_condition(&self) -> bool {
        // SAFETY: it is a set.
        unsafe { pg_sys::bms_num_members(self.clause_relids) > 1 }
    }

    pub fn has_same_relations(&self, other: &Self) -> bool {
        // SAFETY: both are sets.
        unsafe { pg_sys::bms_equal(self.clause_relids, other.clause_relids) }
    }
}

impl<'plan> BaseRelation<'plan> {
    pub(super) fn get_fields(&self) -> &RelOptInfo {
        // SAFETY: the relation is the planner's. Callers copy a field before any call that could change it.
        unsafe { &*self.raw }
    }

    /// Wraps a list that is a field of the relation, or of one of the planner's structures below it.
    pub(super) fn wrap_list(self, list: *mut List) -> NodeList<'plan> {
        // SAFETY: such a list has the planner's nodes.
        unsafe { self.level.arena.wrap_list(list) }
    }

    pub(super) fn list_pointers<T>(self, list: *mut List) -> impl Iterator<Item = *mut T> + use<'plan, T> {
        self.wrap_list(list).map(NodeRef::as_ptr)
    }

    pub fn get_range_table_index(self) -> i32 {
        self.get_fields().relid as i32
    }

    pub fn get_entry(self) -> View<'plan, pg_sys::RangeTblEntry> {
        self.level.get_query().get_range_table_entry(self.get_range_table_index()).expect("the entry exists")
    }

    /// Whether the planner has proved that the relation has no matching rows.
    pub fn is_empty(self) -> bool {
        // SAFETY: the relation is the planner's.
        unsafe { pg_sys::is_dummy_rel(self.raw) }
    }

    pub fn get_row_count(self) -> f64 {
        self.get_fields().tuples
    }

    /// The expressions of this relation alone that the query sorts by, groups by or compares for equality.
    pub fn list_key_expressions(self) -> Vec<NodeRef<'plan>> {
        let list_members = |class: *mut EquivalenceClass| {
            // SAFETY: it is one of the planner's classes.
            let class = unsafe { &*class };
            let members = self.wrap_list(class.ec_members);
            #[cfg(not(before_pg18))]
            let members = members.chain(self.wrap_list(match self.get_range_table_index() {
                index if index >= class.ec_childmembers_size => null_mut(),
                // SAFETY: the array has that many lists.
                index => unsafe { *class.ec_childmembers.add(index as usize) },
            }));
            members.map(NodeRef::as_ptr::<EquivalenceMember>)
        };
        // SAFETY: these are the planner's members, and an expression is not null.
        unsafe {
            let members = self.list_pointers((*self.level.root).eq_classes).flat_map(list_members);
            let calls = members.filter(|&it| (*(*it).em_expr).type_ == pg_sys::NodeTag::T_FuncExpr);
            let own = calls.filter(|&it| pg_sys::bms_equal((*it).em_relids, (*self.raw).relids));
            own.map(|it| self.level.arena.wrap_non_null((*it).em_expr)).collect()
        }
    }

    /// The conditions on this relation alone.
    pub fn list_restrictions(self) -> impl Iterator<Item = Restriction<'plan>> {
        self.wrap_list(self.get_fields().baserestrictinfo).filter_type()
    }

    /// The join conditions that a scan of this relation may apply, other than equalities.
    pub fn list_join_restrictions(self) -> impl Iterator<Item = Restriction<'plan>> {
        // SAFETY: both are the planner's.
        let is_movable =
            move |it: &NodeRef| unsafe { pg_sys::join_clause_is_movable_to(it.as_ptr(), self.raw) };
        self.wrap_list(self.get_fields().joininfo).filter(is_movable).filter_map(NodeRef::cast)
    }

    /// The equalities between `key` and expressions of other relations.
    pub fn list_join_equalities(self, key: NodeRef<'plan>) -> impl Iterator<Item = Restriction<'plan>> {
        #[pgrx::pg_guard]
        unsafe extern "C-unwind" fn is_key(
            _root: *mut pg_sys::PlannerInfo,
            _relation: *mut RelOptInfo,
            _class: *mut EquivalenceClass,
            member: *mut EquivalenceMember,
            key: *mut c_void,
        ) -> bool {
            // SAFETY: both are nodes.
            unsafe { pg_sys::equal((*member).em_expr.cast(), key) }
        }
        let (root, excluded) = (self.level.root, self.get_fields().lateral_referencers);
        // SAFETY: the callback gets the node that it expects.
        let generate = || unsafe {
            pg_sys::generate_implied_equalities_for_column(
                root,
                self.raw,
                Some(is_key),
                key.as_ptr(),
                excluded,
            )
        };
        self.wrap_list(if self.get_fields().has_eclass_joins { generate() } else { null_mut() }).filter_type()
    }

    /// Returns `condition` as a restriction that is valid wherever `source` is. It may read only the same relations.
    pub fn derive_restriction(self, source: Restriction, condition: NodeRef<'plan>) -> Restriction<'plan> {
        let (root, clause) = (self.level.root, condition.as_ptr());
        let RestrictInfo { is_pushed_down, security_level, outer_relids, .. } = *source;
        // SAFETY: the arguments are those of a valid restriction. The planner finds the required relations itself.
        unsafe {
            #[cfg(before_pg16)]
            let derived = pg_sys::make_restrictinfo(
                root,
                clause,
                is_pushed_down,
                source.outerjoin_delayed,
                false,
                security_level,
                null_mut(),
                outer_relids,
                source.nullable_relids,
            );
            #[cfg(not(before_pg16))]
            let derived = pg_sys::make_restrictinfo(
                root,
                clause,
                is_pushed_down,
                source.has_clone,
                source.is_clone,
                false,
                security_level,
                null_mut(),
                source.incompatible_relids,
                outer_relids,
            );
            self.level.arena.wrap_non_null(derived).cast().expect("it is a RestrictInfo")
        }
    }

    /// Lets a nested loop prune this partitioned table's partitions by the comparisons of `bigint` that `derive`
    /// returns for each of its join conditions. The executor evaluates such conditions for nothing else.
    pub fn add_pruning_conditions(self, derive: impl Fn(NodeRef<'plan>) -> Vec<NodeRef<'plan>>) {
        for parameters in self.list_pointers::<ParamPathInfo>(self.get_fields().ppilist) {
            // SAFETY: it is the planner's, with a list of restrictions.
            unsafe {
                for source in
                    Vec::from_iter(self.wrap_list((*parameters).ppi_clauses).filter_type::<RestrictInfo>())
                {
                    for condition in derive(source.get_condition()) {
                        let derived =
                            self.derive_restriction(source, condition).as_node().as_ptr::<RestrictInfo>();
                        // A Memoize node hashes the outer side of each condition.
                        (*derived).right_hasheqoperator = Strategy::Equal.get_bigint_operator();
                        (*parameters).ppi_clauses =
                            pg_sys::lappend((*parameters).ppi_clauses, derived.cast());
                    }
                }
            }
        }
    }

    /// Removes conditions from the scans' filters. Paths that use one to search an index keep it.
    pub fn remove_filters(self, is_removed: fn(NodeRef<'plan>) -> bool) {
        if !self.list_restrictions().any(|it| is_removed(it.get_condition())) {
            return;
        }
        let filter = move |list| {
            let kept = self
                .wrap_list(list)
                .filter_type::<RestrictInfo>()
                .filter(|it| !is_removed(it.get_condition()));
            make_list(&Vec::from_iter(kept.map(|it| it.as_node())))
        };
        // SAFETY: both are lists of restrictions.
        unsafe {
            (*self.raw).baserestrictinfo = filter((*self.raw).baserestrictinfo);
            for index in self.list_pointers::<pg_sys::IndexOptInfo>((*self.raw).indexlist) {
                (*index).indrestrictinfo = filter((*index).indrestrictinfo);
            }
        }
    }
}

impl<'plan> Restriction<'plan> {
    pub fn get_condition(&self) -> NodeRef<'plan> {
        self.clause().expect("a restriction has a condition")
    }
}
