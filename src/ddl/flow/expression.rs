//! Computes what a parsed expression returns for a new ID.

use pgrx::pg_sys::{self, CoercionForm, FuncExpr, NodeTag};

use super::content::{Content, Field, Storage};
use super::query::Evaluator;
use crate::planner::column::Column;
use crate::postgres::node::{NodeRef, View, support};
use crate::postgres::parser::types::Type;

/// Returns the argument of a cast, and whether the cast was written.
fn split_cast(node: NodeRef) -> Option<(NodeRef, bool)> {
    let (argument, format) = (node.cast::<FuncExpr>().map(|it| (it.args().next(), it.funcformat)))
        .or_else(|| node.cast::<pg_sys::CoerceViaIO>().map(|it| (it.arg(), it.coerceformat)))
        .or_else(|| node.cast::<pg_sys::ArrayCoerceExpr>().map(|it| (it.arg(), it.coerceformat)))
        .or_else(|| node.cast::<pg_sys::CoerceToDomain>().map(|it| (it.arg(), it.coercionformat)))
        .or_else(|| node.cast::<pg_sys::RelabelType>().map(|it| (it.arg(), it.relabelformat)))?;
    let is_explicit = format == CoercionForm::COERCE_EXPLICIT_CAST;
    (is_explicit || format == CoercionForm::COERCE_IMPLICIT_CAST).then_some((argument?, is_explicit))
}

impl<'plan> Evaluator<'_, 'plan> {
    pub fn evaluate(&mut self, node: NodeRef<'plan>) -> Content {
        support::check_stack_depth();
        if let Some(constant) = node.cast::<pg_sys::Const>() {
            if constant.consttype == pg_sys::REGCLASSOID {
                self.analysis.check_named_sequence((node.read_integer().unwrap_or_default() as u32).into());
            }
            let other = if constant.constisnull { Content::Null } else { Content::Unknown };
            constant.format().map_or(other, |text| Content::Constant(text.into()))
        } else if let Some(var) = node.cast() {
            self.read_var(var)
        } else if let Some(parameter) = node.cast::<pg_sys::Param>() {
            let contents = match parameter.paramkind {
                pg_sys::ParamKind::PARAM_EXTERN => &self.parameters[..],
                pg_sys::ParamKind::PARAM_SUBLINK => &self.sublink_outputs[..],
                _ => &[],
            };
            contents.get(parameter.paramid as usize - 1).cloned().unwrap_or_default()
        } else if let Some(link) = node.cast::<pg_sys::SubLink>() {
            let outputs = self.evaluate_query(link.subselect());
            let outer_outputs = std::mem::replace(&mut self.sublink_outputs, outputs);
            self.evaluate_all(link.testexpr());
            let outputs = std::mem::replace(&mut self.sublink_outputs, outer_outputs);
            outputs.first().filter(|_| node.get_type() != pg_sys::BOOLOID).cloned().unwrap_or_default()
        } else if let Some(select) = node.cast::<pg_sys::FieldSelect>() {
            let row = select.arg().expect("a field has a row");
            let (content, row_type) = (self.evaluate(row), Type::of_expression(row));
            let column = row_type.find_relation().map(|table| Column { table, number: select.fieldnum });
            let new_type = column.and_then(|column| self.analysis.find_new_type(column));
            self.has_stale_type |= new_type.is_some_and(|it| it.oid != select.resulttype);
            self.analysis
                .read_fields(&content, row_type, select.fieldnum.max(0) as usize)
                .pop()
                .unwrap_or_default()
        } else if node.get_tag() == NodeTag::T_RowExpr {
            self.evaluate_row(node)
        } else if let Some(reference) =
            node.cast::<pg_sys::SubscriptingRef>().filter(|it| it.refassgnexpr.is_null())
        {
            self.evaluate_subscript(reference)
        } else if let Some((argument, is_explicit)) = split_cast(node) {
            self.evaluate_cast(node, argument, is_explicit)
        } else if let Some(function) = node.find_called_function() {
            self.evaluate_call(node, function)
        } else {
            self.evaluate_other(node)
        }
    }

    /// `CASE`, `COALESCE`, `ARRAY` and the like return their inputs of the same type. No other node returns a key.
    fn evaluate_other(&mut self, node: NodeRef<'plan>) -> Content {
        use NodeTag::*;
        let (tag, children) = (node.get_tag(), node.list_children());
        let can_skip_input = matches!(tag, T_CaseExpr | T_CoalesceExpr | T_BoolExpr);
        let contents = self.with_condition(can_skip_input, |this| this.evaluate_all(children.clone()));
        let returns_input =
            matches!(tag, T_CaseExpr | T_CoalesceExpr | T_MinMaxExpr | T_ArrayExpr | T_NullIfExpr)
                || matches!(tag, T_NamedArgExpr | T_CollateExpr | T_SubscriptingRef | T_ConvertRowtypeExpr);
        if !returns_input {
            return Content::Unknown;
        }
        let operand_count = node.cast::<pg_sys::CaseExpr>().map_or(0, |case| case.arg().iter().count());
        let get_scalar = |node| Type::of_expression(node).get_scalar().oid;
        let inputs = children
            .into_iter()
            .zip(&*contents)
            .skip(operand_count)
            .filter(|it| get_scalar(it.0) == get_scalar(node));
        inputs
            .map(|(_, content)| content.clone())
            .fold(Content::Null, Content::merge)
            .apply_condition(can_skip_input || matches!(tag, T_MinMaxExpr | T_NullIfExpr))
    }

    fn evaluate_row(&mut self, row: NodeRef<'plan>) -> Content {
        let mut columns = self.analysis.list_columns(Type::of_expression(row));
        self.has_stale_type |= columns.iter().any(|column| column.new_type != column.old_type);
        // The parser has cast each field of a named row type to the column's old type. A dropped column is a null.
        let arguments = row.list_children().into_iter().map(|argument| match split_cast(argument) {
            Some((input, _)) if !columns.is_empty() => input,
            _ => argument,
        });
        let fields = Vec::from_iter(
            arguments.map(|it| Field::new("", None, Type::of_expression(it), self.evaluate(it))),
        );
        for column in &mut columns {
            if let Some(storage @ Storage::Column(Column { number, .. })) = &column.storage
                && let Some(field) = fields.get(*number as usize - 1)
            {
                column.content = self.analysis.store(storage, column.new_type, field.content.clone());
            }
        }
        Content::from_fields(if columns.is_empty() { fields } else { columns })
    }

    fn evaluate_subscript(&mut self, reference: View<'plan, pg_sys::SubscriptingRef>) -> Content {
        let container = reference.refexpr().expect("a subscript has a container");
        let (content, indexes) = (self.evaluate(container), self.evaluate_all(reference.refupperindexpr()));
        for (subscript, index) in
            reference.refupperindexpr().zip(&*indexes).filter(|it| it.1.as_sampled_id().is_some())
        {
            self.analysis.store(&Storage::Subscript, Type::of_expression(subscript), index.clone());
        }
        match (content, &*indexes) {
            // Only `TG_ARGV` has a field for each element.
            (Content::Row(elements), [Content::Constant(index)])
                if container.get_type() == pg_sys::TEXTARRAYOID =>
            {
                index
                    .parse()
                    .ok()
                    .and_then(|index: usize| Some(elements.get(index)?.content.clone()))
                    .unwrap_or_default()
            }
            (Content::Constant(_), _) => Content::Unknown,
            (content, _) => content.apply_condition(true),
        }
    }

    /// An implicit cast is not checked. One that narrows is for an assignment, whose target is checked in its new type.
    fn evaluate_cast(
        &mut self,
        cast: NodeRef<'plan>,
        argument: NodeRef<'plan>,
        is_explicit: bool,
    ) -> Content {
        let [target, source] = [cast, argument].map(Type::of_expression);
        let mut content = self.evaluate(argument);
        if source.find_relation().is_some() && target.find_relation().is_none() {
            content = self.analysis.summarize(&content, source);
        }
        match &content {
            Content::Constant(name) if target.oid == pg_sys::REGCLASSOID => {
                self.analysis.check_sequence_name(name);
                Content::Unknown
            }
            // Such a cast keeps only some bits of a key.
            _ if matches!(target.oid, pg_sys::BOOLOID | pg_sys::BITOID) => Content::Unknown,
            Content::Unknown if is_explicit && target.is_narrow_integer() && source.can_embed_number() => {
                Content::Stored(Storage::Cast, target)
            }
            _ if is_explicit => self.analysis.store(&Storage::Cast, target, content),
            _ => content,
        }
    }
}
