//! Classifies a query's conditions on a key itself, as opposed to those on its time.

use pgrx::pg_sys::Var;

use super::decoders::Decoder;
use crate::planner::comparison::{Comparison, ComparisonKind};
use crate::postgres::node::Strategy::{Equal, Greater, Less, LessEqual};
use crate::postgres::node::{QueryLevel, Strategy};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyFilter {
    /// It compares the key with a value that may exclude the legacy keys, so each row is checked.
    Unknown,
    /// It excludes every legacy key, so no condition needs a guard.
    NoLegacyKey,
}

pub fn find_key_filter(level: QueryLevel, decoder: Decoder) -> Option<KeyFilter> {
    let key = decoder.call.list_arguments()[0].strip_casts().cast::<Var>().filter(|_| decoder.is_local)?;
    let classify = |Comparison { value, strategy, bound, kind }| {
        let var = value.get().strip_casts().cast::<Var>()?;
        ((var.varno, var.varattno) == (key.varno, key.varattno)).then_some(())?;
        if kind != ComparisonKind::Operator || matches!(strategy, Less | LessEqual) {
            return None;
        }
        let min_key = bound.get().read_integer().map(|it| it.saturating_add((strategy == Greater).into()));
        if min_key > Some(decoder.column.layout.max_legacy_key()) {
            return Some(KeyFilter::NoLegacyKey);
        }
        (strategy == Equal || min_key.is_none()).then_some(KeyFilter::Unknown)
    };
    let find_strategy = |operator| Strategy::ALL.into_iter().find(|it| it.get_bigint_operator() == operator);
    let filters = level.list_filters(key.varno).into_iter();
    filters.flat_map(|it| Comparison::list(it, find_strategy)).filter_map(classify).max()
}
