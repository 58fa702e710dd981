//! Computes what a call returns for a new ID, without reading the function's body.
//!
//! A built-in function is really called, so the analysis needs no list of those that overflow or shorten a key.

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::content::{Content, Id};
use super::evidence::{self, Object, Remedy};
use super::query::Evaluator;
use super::store;
use crate::ddl::locks::catch_error;
use crate::planner::functions::Function;
use crate::postgres::catalog::syscache;
use crate::postgres::node::{NodeRef, function};
use crate::postgres::parser::types::Type;

/// A constant in this range is compared with a key to mean "above every key".
const UPPER_BOUNDS: std::ops::RangeInclusive<f64> = 1e8..=1e10;
/// A result that has no number of this many digits is no longer treated as a key.
const MIN_ID_DIGITS: usize = 11;
/// The limit in bytes for a computed text, which can double with each statement.
const MAX_TEXT_LENGTH: usize = 1 << 16;
/// The limit for the `integer` argument of a function such as `repeat` or `lpad`.
const MAX_REPEAT_COUNT: i32 = 1000;

pub type Argument<'plan> = (NodeRef<'plan>, Content);

impl<'plan> Evaluator<'_, 'plan> {
    pub fn evaluate_call(&mut self, call: NodeRef<'plan>, function: Oid) -> Content {
        let mut arguments = Vec::new();
        for child in call.list_children().into_iter().filter(|it| it.get_tag() != NodeTag::T_SortGroupClause)
        {
            // An aggregate's arguments and sort keys are target entries.
            let entry = child.cast::<pg_sys::TargetEntry>();
            let expression = entry.and_then(|entry| entry.expr()).unwrap_or(child);
            let content = self.evaluate(expression);
            arguments.extend(entry.is_none_or(|entry| !entry.resjunk).then_some((expression, content)));
        }
        if Function::from_call(call) == Some(Function::Generator) {
            return self.analysis.new_id.clone();
        } else if !function::is_builtin(function)
            && call.get_tag() != NodeTag::T_ScalarArrayOpExpr
            && let Some(result) = self.call_user_function(call, function, &arguments)
        {
            return result;
        } else if let [left, right] = &arguments[..]
            && call.get_type() == pg_sys::BOOLOID
            && call.get_tag() != NodeTag::T_FuncExpr
        {
            self.compare(left, right);
            self.compare(right, left);
            return Content::Unknown;
        }
        let result = self
            .compute_result(call, &arguments)
            .unwrap_or_else(|| self.estimate_result(call, function, &arguments));
        self.analysis.check_sequence_function(function, result)
    }

    fn compare(&mut self, (operand, content): &Argument, (other_operand, other): &Argument) {
        let Some(id) = content.as_sampled_id() else { return };
        let are_integer_arrays =
            [operand, other_operand].iter().all(|it| it.get_type() == pg_sys::INT4ARRAYOID);
        if are_integer_arrays && other.as_sampled_id().is_none() {
            let text = format!("compares {} with an integer[]", evidence::format_column(id.key));
            self.analysis.report(
                text,
                false,
                b"22003",
                Remedy::Prerequisite("Cast both arrays to bigint[]."),
            );
        }
        self.analysis.match_with_key(other, id);
        if let Content::Constant(bound) = other
            && bound.parse().is_ok_and(|bound| UPPER_BOUNDS.contains(&bound))
        {
            let text = format!(
                "compares {} with {bound}, which every new ID exceeds",
                evidence::format_column(id.key)
            );
            self.analysis.report(text, false, b"22003", Remedy::Advice("Raise or remove the bound."));
        }
    }

    /// Calls a built-in function, with 1 for each unknown number beside a key. Returns `None` if it cannot.
    fn compute_result(&mut self, call: NodeRef<'plan>, arguments: &[Argument]) -> Option<Content> {
        call.can_evaluate_call().then_some(())?;
        let id = arguments.iter().find_map(|(_, content)| content.as_sampled_id());
        let (mut texts, mut is_exact) = (Vec::new(), true);
        for (argument, content) in arguments {
            let data_type = Type::from(argument.get_type());
            texts.push(match content {
                Content::Constant(count)
                    if (call.get_type(), data_type.oid) == (pg_sys::TEXTOID, pg_sys::INT4OID)
                        && count.parse().is_ok_and(|count: i32| count > MAX_REPEAT_COUNT) =>
                {
                    return None;
                }
                Content::Constant(text) => &**text,
                Content::Id(id) => {
                    id.sample.as_deref().filter(|sample| !store::is_rejected(sample, data_type))?
                }
                _ if id.is_some() && data_type.get_category() == pg_sys::TYPCATEGORY_NUMERIC => {
                    is_exact = false;
                    "1"
                }
                _ => return None,
            });
        }
        (texts.iter().map(|text| text.len()).sum::<usize>() <= MAX_TEXT_LENGTH).then_some(())?;
        let has_id =
            |text: &str| text.split(|it: char| !it.is_ascii_digit()).any(|it| it.len() >= MIN_ID_DIGITS);
        Some(match (catch_error(|| call.evaluate_call(&texts)), id) {
            (Ok(Some(text)), None) => Content::Constant(text.into()),
            (Ok(Some(text)), Some(id)) if has_id(&text) => {
                Content::Id(Id { sample: Some(text.into()), is_certain: id.is_certain && is_exact, ..*id })
            }
            // These errors mean that a value is too large.
            (Err(error), Some(id))
                if matches!(&error.sqlstate, b"22001" | b"22003" | b"22008" | b"22015" | b"54000") =>
            {
                let text = format!(
                    "fails for a new {}: {}",
                    evidence::format_column(id.key),
                    error.message.decode()
                );
                let remedy = Remedy::Advice("Change the expression so that it accepts a key of 19 digits.");
                self.analysis.report(text, is_exact && self.analysis.is_certain(id), &error.sqlstate, remedy);
                Content::Unknown
            }
            _ => Content::Unknown,
        })
    }

    /// A function that cannot be called is assumed to return an argument if its signature allows that, as `max` does.
    fn estimate_result(&mut self, call: NodeRef<'plan>, function: Oid, arguments: &[Argument]) -> Content {
        let ((declared_result, declared_types), result_type) =
            (syscache::get_function_signature(function), Type::of_expression(call));
        let is_polymorphic = Type::from(declared_result).is_pseudo();
        let mut result = Content::Unknown;
        for (index, (argument, content)) in arguments.iter().enumerate() {
            let (data_type, declared_type) =
                (Type::of_expression(*argument), declared_types.get(index).copied());
            let is_returned = (is_polymorphic || declared_type == Some(declared_result))
                && data_type.get_scalar().oid == result_type.get_scalar().oid;
            if let Some(id) = content.as_sampled_id()
                && !is_returned
                && declared_type.is_some_and(|it| Type::from(it).is_narrow_integer())
            {
                let (key, callee) = (evidence::format_column(id.key), Object::function(function).describe());
                let remedy = Remedy::Prerequisite("Use a function that takes a bigint.");
                self.analysis.report(format!("passes {key} to {callee}"), false, b"22003", remedy);
            } else if result_type.can_embed_number() {
                result = result.merge(self.analysis.summarize(content, data_type));
            } else if is_returned && (is_polymorphic || content.find_id().is_some()) {
                result = result.merge(content.clone().apply_condition(true));
            }
        }
        result
    }
}
