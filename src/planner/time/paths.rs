//! Lets an index on `id` serve the joins, orders and remaining conditions on `snowflake_time(id)`.

use pgrx::pg_sys::{NullTest, NullTestType, RELKIND_FOREIGN_TABLE};

use super::call::TimeCall;
use super::implied::Deriver;
use super::range::{IdRange, Target};
use super::statistics;
use crate::planner::functions::Function;
use crate::postgres::node::append::MergeSlot;
use crate::postgres::node::index_paths::IndexCondition;
use crate::postgres::node::ordered_paths::Order;
use crate::postgres::node::relation::{BaseRelation, Restriction};
use crate::postgres::node::{NodeRef, QueryLevel, Strategy};

pub fn add_paths(relation: BaseRelation) {
    statistics::request_statistics(relation);
    if relation.get_entry().inh {
        let target = Target::Relation(relation.get_range_table_index());
        relation.add_pruning_conditions(|it| Deriver::new(relation.level, target).derive_conditions(it));
        concatenate_partitions(relation.list_merges());
        return;
    }
    if relation.can_scan_index() {
        let orders = list_orders(relation);
        let equalities = orders.iter().flat_map(|order| relation.list_join_equalities(order.time));
        let sources = relation.list_restrictions().chain(relation.list_join_restrictions()).chain(equalities);
        let conditions = Vec::from_iter(sources.flat_map(|source| derive_index_conditions(relation, source)));
        relation.add_index_paths(&conditions, &orders);
    }
    // A foreign server needs the ranges, since it does not receive the conditions that they are derived from.
    if relation.get_entry().relkind as u8 != RELKIND_FOREIGN_TABLE {
        relation.remove_filters(NodeRef::is_redundant);
    }
}

pub fn finish_level(level: QueryLevel) {
    concatenate_partitions(level.list_final_merges());
}

fn concatenate_partitions(merges: Vec<MergeSlot>) {
    for merge in merges {
        list_orders(merge.relation).into_iter().for_each(|order| merge.concatenate_partitions(order));
    }
}

/// The times of this relation that the query sorts by, groups by or compares for equality. `request_statistics` has
/// recognized them already.
fn list_orders(relation: BaseRelation) -> Vec<Order> {
    let is_time = |&it: &NodeRef| Function::from_call(it) == Some(Function::TimeDecoder);
    let times = relation.list_requested_expressions().filter(is_time);
    times.map(|time| Order { time, id: time.list_arguments()[0] }).collect()
}

fn derive_index_conditions<'plan>(
    relation: BaseRelation<'plan>,
    source: Restriction<'plan>,
) -> Vec<IndexCondition<'plan>> {
    let (level, condition) = (relation.level, source.get_condition());
    let target = Target::Relation(relation.get_range_table_index());
    let make_condition = |derived, equivalent| IndexCondition {
        source,
        derived: relation.derive_restriction(source, derived),
        equivalent,
    };
    if let Some(range) = IdRange::find_exact(level, condition, target) {
        let mut equivalent = range.make_conditions();
        // The planner would estimate the range of one tick as a ninth of the table, so it sees an equality instead. It
        // must not see one with a constant, from which it could prove the predicate of a partial index.
        let derived = match range.first.filter(|_| range.is_equality()) {
            Some(first) => source
                .is_join_condition()
                .then(|| range.time.id.compare_bigint(Strategy::Equal, first.copy())),
            None => Some(equivalent[0].copy()),
        };
        if let Some(derived) = derived {
            equivalent.extend(IdRange::make_layout_bounds(&[range]));
            return vec![make_condition(derived, equivalent)];
        }
    }
    let implied = Deriver::new(level, target)
        .derive_conditions(condition)
        .into_iter()
        .chain(derive_null_test(level, condition));
    let is_new = |it: &NodeRef| !relation.list_restrictions().any(|other| other.get_condition() == *it);
    // Memoize takes its cache key from the query's own conditions, so a scan that applies a derived join condition must
    // also apply its source. It does if both need the same relations.
    let is_safe =
        |it: &IndexCondition| !it.derived.is_join_condition() || it.derived.has_same_relations(&source);
    implied.filter(is_new).map(|derived| make_condition(derived, Vec::new())).filter(is_safe).collect()
}

/// The planner tests the time for null when it tries `min` or `max`. The same test of the ID lets an index skip nulls.
fn derive_null_test<'plan>(level: QueryLevel<'plan>, condition: NodeRef<'plan>) -> Option<NodeRef<'plan>> {
    let test = condition.cast::<NullTest>().filter(|it| it.nulltesttype == NullTestType::IS_NOT_NULL)?;
    TimeCall::recognize(level, test.arg()?).map(|time| time.id.make_not_null_test())
}
