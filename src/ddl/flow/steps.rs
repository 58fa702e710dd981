//! Follows values through the steps of one function, in the order of its source.

use pgrx::pg_sys;

use super::content::{Content, Field, Storage};
use super::evidence::Remedy;
use super::input::Trigger;
use super::state::Analysis;
use super::statement::Scope;
use crate::postgres::parser::routine::{Routine, Source, Sql, Step, Target, Variable};

/// The values of a routine's variables during one call.
pub struct Frame<'a> {
    pub routine: &'a Routine,
    /// Parallel to `routine.variables`.
    pub variables: Vec<Field>,
    /// The output parameters, or the columns of the result's type, or the result itself.
    pub outputs: Vec<Field>,
    /// Whether the result has a field for each of `outputs`.
    pub returns_row: bool,
    /// PL/pgSQL rejects a returned row whose types differ from the declared ones. SQL converts it.
    pub requires_exact_types: bool,
    pub trigger: Option<&'a Trigger>,
}

impl Frame<'_> {
    pub fn run_steps(&mut self, analysis: &mut Analysis) {
        let is_conditional = analysis.site.is_conditional;
        for step in &self.routine.steps {
            (analysis.site.line, analysis.site.is_conditional) =
                (step.line, is_conditional || step.is_conditional);
            let mut value = self.evaluate_step(analysis, step);
            value.content = value.content.apply_condition(step.is_conditional);
            match step.target {
                Target::None => {}
                Target::Variable(index) => self.assign_variable(analysis, index, value, step.is_row),
                Target::Result => self.return_value(analysis, value, step.is_row),
            }
        }
    }

    /// Returns the content of the call's result. `output_indexes` are those of the output parameters.
    pub fn into_result(mut self, output_indexes: &[usize]) -> Content {
        for (output, &index) in self.outputs.iter_mut().zip(output_indexes) {
            output.content = output.content.clone().merge(self.variables[index].content.clone());
        }
        for output in self.outputs.iter_mut().filter(|output| output.content.find_id().is_none()) {
            let storage = output.storage.clone().filter(|_| output.new_type.is_narrow_integer());
            output.content =
                storage.map_or(Content::Unknown, |storage| Content::Stored(storage, output.new_type));
        }
        if self.returns_row { Content::from_fields(self.outputs) } else { self.outputs.remove(0).content }
    }

    fn evaluate_sql(&self, analysis: &mut Analysis, sql: &Sql) -> Option<Vec<Field>> {
        analysis.analyze_sql(
            sql,
            Scope { routine: self.routine, variables: &self.variables, trigger: self.trigger },
            false,
        )
    }

    fn evaluate_step(&self, analysis: &mut Analysis, step: &Step) -> Field {
        let to_value = |columns: Option<Vec<Field>>, is_row| match columns {
            Some(columns) if is_row => Field::from_content(Content::from_fields(columns)),
            columns => columns.into_iter().flatten().next().unwrap_or(Field::from_content(Content::Unknown)),
        };
        let (text, parameters) = match &step.source {
            Source::Variable(index) => return self.variables[*index].clone(),
            Source::Static(sql) => return to_value(self.evaluate_sql(analysis, sql), step.is_row),
            Source::Dynamic(text, parameters) => (text, parameters),
        };
        let values = Vec::from_iter(
            [text].into_iter().chain(parameters).map(|it| to_value(self.evaluate_sql(analysis, it), false)),
        );
        if let Content::Constant(text) = &values[0].content {
            let mut routine = Routine::default();
            let scope = (1..values.len())
                .fold(None, |next, number| routine.add_name(format!("${number}"), Some(number), next));
            let sql = Sql::from_statements(text.to_string(), scope);
            if let columns @ Some(_) = analysis.analyze_sql(
                &sql,
                Scope { routine: &routine, variables: &values, trigger: self.trigger },
                false,
            ) {
                return to_value(columns, true);
            }
        }
        analysis.report_unverified("dynamic SQL");
        // The statement can return any part of a row that it is passed.
        let rows = values[1..].iter().filter(|value| matches!(value.content, Content::Row(_)));
        Field::from_content(
            rows.map(|row| analysis.summarize(&row.content, row.new_type))
                .fold(Content::Unknown, Content::merge),
        )
    }

    fn assign_variable(&mut self, analysis: &mut Analysis, index: usize, value: Field, is_row: bool) {
        match &self.routine.variables[index] {
            // A cursor's variable holds its rows.
            Variable::Declared { data_type, .. } if is_row && data_type.oid == pg_sys::REFCURSOROID => {
                self.variables[index].content = value.content;
            }
            Variable::Declared { .. } => analysis.assign(&mut self.variables[index], &value),
            Variable::List(members) => {
                let mut fields = vec![Field::from_content(Content::Unknown); members.len()];
                analysis.assign_fields(fields.iter_mut(), &value);
                members
                    .iter()
                    .zip(fields)
                    .for_each(|(&member, field)| self.assign_variable(analysis, member, field, false));
            }
            Variable::Field { record, name } => {
                let record = &mut self.variables[*record];
                let mut fields = analysis.list_fields(&record.content, record.new_type).to_vec();
                let Some(field) = fields.iter_mut().find(|field| *field.name == **name) else { return };
                if let Some(Storage::Column(column)) = field.storage {
                    if *record.name == *"new" && self.trigger.is_some_and(|trigger| trigger.is_before_insert)
                    {
                        analysis.check_default_override(column);
                    }
                    analysis.assign(field, &value);
                } else {
                    field.content = value.content;
                }
                record.content = Content::from_fields(fields);
            }
        }
    }

    fn return_value(&mut self, analysis: &mut Analysis, mut value: Field, is_row: bool) {
        let mut outputs = self.outputs.clone();
        let mut fields = analysis.list_fields(&value.content, value.new_type);
        // A SQL function can select its whole row as one column.
        if let [only] = &fields[..]
            && is_row
            && self.returns_row
            && !self.requires_exact_types
            && (only.new_type.find_relation().is_some() || only.new_type.oid == pg_sys::RECORDOID)
        {
            value = only.clone();
            fields = analysis.list_fields(&value.content, value.new_type);
        }
        if !self.returns_row && outputs[0].new_type.oid == pg_sys::RECORDOID {
            // The caller declares the columns.
            outputs[0].content = value.content;
        } else if is_row || self.returns_row {
            if self.requires_exact_types && fields.len() == outputs.len() {
                outputs
                    .iter()
                    .zip(&*fields)
                    .for_each(|(output, field)| check_result_type(analysis, output, field, is_row));
            }
            analysis.assign_fields(outputs.iter_mut(), &value);
        } else {
            outputs.iter_mut().for_each(|output| analysis.assign(output, &value));
        }
        for (output, assigned) in self.outputs.iter_mut().zip(outputs) {
            *output = Field { content: assigned.content.merge(output.content.clone()), ..assigned };
        }
    }
}

/// `is_query` means that `field` is a column of `RETURN QUERY`, to which a generated fix can add a cast.
fn check_result_type(analysis: &mut Analysis, output: &Field, field: &Field, is_query: bool) {
    let is_widened = |field: &Field| field.new_type.oid != field.old_type.oid;
    let has_id = field.content.as_sampled_id().is_some();
    let advice = Remedy::Prerequisite(
        "Make the returned column and the declared one bigint, with a cast until the adoption.",
    );
    if field.old_type.oid == output.old_type.oid
        && field.new_type.oid != output.new_type.oid
        && output.storage.is_some()
    {
        let [actual, declared] = [field, output].map(|it| it.new_type.format());
        let name = if output.name.is_empty() { "its result" } else { &output.name };
        let text = format!("would return {actual} for {name}, which must be {declared}");
        let can_widen = is_query && has_id && !is_widened(output) && output.new_type.is_narrow_integer();
        analysis.report(text, true, b"42804", if can_widen { Remedy::Same } else { advice });
    } else if has_id && !is_query && field.storage.is_none() && output.new_type.is_narrow_integer() {
        analysis.report(
            format!("returns a row whose field for {} holds the key", output.name),
            false,
            b"42804",
            advice,
        );
    }
}
