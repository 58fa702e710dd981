//! The tables and conditions in a query level's `FROM` and `WHERE`.

use pgrx::pg_sys::JoinType::{JOIN_ANTI, JOIN_FULL, JOIN_INNER, JOIN_LEFT, JOIN_SEMI};
use pgrx::pg_sys::RTEKind::RTE_RELATION;
use pgrx::pg_sys::{FromExpr, JoinExpr, RangeTblEntry, RangeTblRef};

use crate::postgres::node::{NodeRef, QueryLevel, View};

impl<'plan> QueryLevel<'plan> {
    /// Every join and range table reference in `FROM`.
    fn list_join_nodes(self) -> impl Iterator<Item = NodeRef<'plan>> {
        let mut pending = Vec::from_iter(self.get_query().jointree());
        std::iter::from_fn(move || pending.pop().inspect(|&node| pending.extend(list_join_inputs(node))))
    }

    fn resolve_reference(self, node: NodeRef) -> Option<View<'plan, RangeTblEntry>> {
        self.get_query().get_range_table_entry(node.cast::<RangeTblRef>()?.rtindex)
    }

    fn list_joined_entries(self) -> impl Iterator<Item = View<'plan, RangeTblEntry>> {
        self.list_join_nodes().filter_map(move |node| self.resolve_reference(node))
    }

    pub fn has_table(self) -> bool {
        self.list_joined_entries().any(|entry| entry.rtekind == RTE_RELATION)
    }

    pub fn reads_only_tables(self) -> bool {
        self.list_joined_entries().all(|entry| entry.rtekind == RTE_RELATION)
    }

    /// The conditions in `WHERE` and `ON` that a row of this range table entry must satisfy to affect the result.
    pub fn list_filters(self, index: i32) -> Vec<NodeRef<'plan>> {
        self.get_query().jointree().and_then(|node| find_filters(node, index)).unwrap_or_default()
    }

    /// Passes `rewrite` the folded conditions of each `WHERE`, `ON` and row security policy.
    pub fn rewrite_conditions(self, rewrite: impl Fn(&[NodeRef<'plan>]) -> Vec<NodeRef<'plan>>) {
        // A full join reads every row anyway, and may have no plan if its condition is a range.
        let is_allowed = |node: &NodeRef| node.cast::<JoinExpr>().is_none_or(|it| it.jointype != JOIN_FULL);
        for node in self.list_join_nodes().filter(is_allowed) {
            let table = self.resolve_reference(node).filter(|entry| entry.rtekind == RTE_RELATION);
            table.map_or(node, |table| table.as_node()).replace_conditions(&rewrite);
        }
    }
}

fn list_join_inputs(node: NodeRef) -> Vec<NodeRef> {
    let sides = node.cast::<JoinExpr>().into_iter().flat_map(|join| [join.larg(), join.rarg()]).flatten();
    node.cast::<FromExpr>().map_or_else(|| sides.collect(), |from| from.fromlist().collect())
}

/// `None` if `node` does not contain the range table entry with this `index`.
fn find_filters(node: NodeRef, index: i32) -> Option<Vec<NodeRef>> {
    if node.cast::<RangeTblRef>().is_some_and(|reference| reference.rtindex == index) {
        return Some(Vec::new());
    }
    let mut inputs = list_join_inputs(node).into_iter().enumerate();
    let (side, mut filters) = inputs.find_map(|(side, input)| Some((side, find_filters(input, index)?)))?;
    let join = node.cast::<JoinExpr>().filter(|join| {
        matches!((join.jointype, side), (JOIN_INNER | JOIN_SEMI, _) | (JOIN_LEFT | JOIN_ANTI, 1))
    });
    let conditions = join.map(|join| join.quals()).or_else(|| Some(node.cast::<FromExpr>()?.quals()));
    filters.extend(conditions.into_iter().flatten());
    Some(filters)
}
