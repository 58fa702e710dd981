//! Analyzes the application's functions, for a call or a trigger.

use std::rc::Rc;

use pgrx::pg_sys::{self, Oid};

use super::builtin::Argument;
use super::content::{Content, Field, Storage};
use super::evidence::Object;
use super::input::{self, Function, Trigger};
use super::query::Evaluator;
use super::state::{Analysis, ArgumentKind, Site};
use super::steps::Frame;
use crate::ddl::locks::catch_error;
use crate::postgres::node::NodeRef;
use crate::postgres::parser::routine::{Routine, Source, Sql, Step, Target, Variable};
use crate::postgres::parser::types::Type;
use crate::postgres::parser::{constants, plpgsql};
use crate::postgres::transaction::spi;
use crate::postgres::transaction::value::Value;

/// A SQL function has one step, whose last statement returns the result.
fn build_sql_routine(function: &Function, source: &str) -> Routine {
    let mut routine = Routine::default();
    let mut scope = routine.add_name(function.name.clone(), None, None);
    let mut input_numbers = 1..;
    for (index, parameter) in function.parameters.iter().enumerate() {
        routine
            .variables
            .push(Variable::Declared { name: parameter.name.clone(), data_type: parameter.data_type.into() });
        if let Some(number) = parameter.is_input.then(|| input_numbers.next()).flatten() {
            scope = routine.add_name(format!("${number}"), Some(index), scope);
            scope = routine.add_name(parameter.name.clone(), Some(index), scope);
        }
    }
    let source = Source::Static(Sql::from_statements(source.into(), scope));
    routine.steps.push(Step { line: 0, is_conditional: false, source, is_row: true, target: Target::Result });
    routine
}

/// Lists the query of each `RETURN QUERY`. That of a dynamic one is empty.
fn list_returned_queries(function: &Function, routine: &Routine) -> Vec<String> {
    let is_returned = |step: &&Step| step.is_row && matches!(step.target, Target::Result);
    let to_text =
        |step: &Step| if let Source::Static(sql) = &step.source { sql.text.clone() } else { String::new() };
    routine.steps.iter().filter(|_| function.language == "plpgsql").filter(is_returned).map(to_text).collect()
}

/// A polymorphic parameter takes the type of `argument`. Any parameter takes its content if that has an ID.
fn bind_argument(parameter: &mut Field, argument: &Field) {
    if parameter.storage.is_none() {
        (parameter.old_type, parameter.new_type) = (argument.old_type, argument.new_type);
        parameter.content = Content::Unknown;
    }
    if argument.content.find_id().is_some() {
        parameter.content = argument.content.clone();
    }
}

impl Analysis {
    /// Returns the `search_path` that the function would have.
    ///
    /// The application's path is not known. So the function's own schema follows the caller's, where it hides no name.
    fn get_search_path(&self, function: &Function) -> String {
        let callers_path = self.call_stack.last().map_or(&self.client_search_path, |(_, path)| path);
        let schemas = [callers_path.as_str(), &function.schema].into_iter().filter(|it| !it.is_empty());
        function.search_path.clone().unwrap_or_else(|| Vec::from_iter(schemas).join(", "))
    }

    /// Returns a function's catalog entry, and its body if that can be analyzed.
    fn load_function(&mut self, oid: Oid) -> Option<Rc<(Function, Option<Routine>)>> {
        if !self.functions.contains_key(&oid) {
            let query = "SELECT pgsnowflake.describe_function($1)";
            let function = input::fetch_input::<Option<Function>>(query, &Value::new(oid))?;
            let routine = self.compile_function(oid, &function).unwrap_or_else(|reason| {
                self.evidence.add_unverified(Object::function(oid), reason);
                None
            });
            self.functions.insert(oid, Rc::new((function, routine)));
        }
        Some(self.functions[&oid].clone())
    }

    /// Returns `None` for a function whose signature is trusted, and the reason if it cannot be verified.
    fn compile_function(&self, oid: Oid, function: &Function) -> Result<Option<Routine>, String> {
        let is_library = function.is_in_extension || matches!(&*function.language, "c" | "internal");
        match &function.source {
            Some(source) if function.language == "sql" => Ok(Some(build_sql_routine(function, source))),
            Some(_) => spi::with_search_path(&self.get_search_path(function), || {
                catch_error(|| Some(plpgsql::compile(oid))).map_err(|error| error.message.decode())
            }),
            None if is_library && function.result_type != pg_sys::TRIGGEROID => Ok(None),
            None => Err(format!("language {}", function.language)),
        }
    }

    /// Analyzes a function as a trigger calls it, or else as a client does.
    pub fn analyze_entry_point(&mut self, oid: Oid, trigger: Option<&Trigger>) {
        self.site =
            Site::new(Object::function(oid), trigger.is_none_or(|it| it.is_conditional), trigger.is_some());
        self.run_isolated(|this| {
            let (function, routine) = &*this.load_function(oid)?;
            Some(this.run_function(oid, function, routine.as_ref()?, &[], trigger))
        });
    }

    /// `arguments` are the values of some of the parameters, by index. Returns the content of the result.
    fn run_function(
        &mut self,
        oid: Oid,
        function: &Function,
        routine: &Routine,
        arguments: &[(usize, Field)],
        trigger: Option<&Trigger>,
    ) -> Content {
        let path = self.get_search_path(function);
        self.call_stack.push((oid, path.clone()));
        let result = spi::with_search_path(&path, || {
            let mut variables = self.declare_variables(oid, function, routine, trigger);
            arguments.iter().for_each(|(index, argument)| bind_argument(&mut variables[*index], argument));
            let mut output_indexes = function.list_parameter_indexes(|parameter| parameter.is_output);
            let result_type = Type::from(function.result_type);
            let mut outputs = self.list_fields(&Content::Unknown, result_type).to_vec();
            let returns_row = !outputs.is_empty() || output_indexes.len() > 1;
            if !outputs.is_empty() {
                output_indexes.clear();
            } else if output_indexes.is_empty() {
                let storage = (!result_type.is_pseudo()).then_some(Storage::Result(oid));
                outputs.push(Field::new("", storage, result_type, Content::Null));
            }
            outputs.extend(output_indexes.iter().map(|&index| variables[index].clone()));
            let requires_exact_types = function.language == "plpgsql";
            let mut frame = Frame { routine, variables, outputs, returns_row, requires_exact_types, trigger };
            frame.run_steps(self);
            frame.into_result(&output_indexes)
        });
        self.call_stack.pop();
        self.evidence.finish_object(Object::function(oid), list_returned_queries(function, routine));
        result
    }

    fn declare_variables(
        &self,
        oid: Oid,
        function: &Function,
        routine: &Routine,
        trigger: Option<&Trigger>,
    ) -> Vec<Field> {
        let mut variables: Vec<Field> = Vec::new();
        for (index, variable) in routine.variables.iter().enumerate() {
            let Variable::Declared { name, data_type } = variable else {
                variables.push(Field::from_content(Content::Unknown));
                continue;
            };
            let mut field = Field::new(
                name,
                Some(Storage::Variable(oid, name.as_str().into())),
                *data_type,
                Content::Null,
            );
            if let Some(parameter) = function.parameters.get(index) {
                let (storage, data_type) = (Storage::Parameter(oid, index), Type::from(parameter.data_type));
                let content = if parameter.is_input {
                    Content::Stored(storage.clone(), data_type)
                } else {
                    Content::Null
                };
                field = Field::new(name, Some(storage), data_type, content);
            } else if let Some(reference) = function.type_references.iter().find(|it| it.variable == *name) {
                let table = catch_error(|| constants::get_relation(&reference.table)).ok();
                let columns = table.map(|table| self.list_columns(Type::of_row(table)));
                let source =
                    columns.as_ref().unwrap_or(&variables).iter().rfind(|it| *it.name == *reference.name);
                // The variable changes with what it refers to, so that is what has to be wide enough.
                field.storage = source.and_then(|source| source.storage.clone());
                if source.is_some_and(|source| source.new_type != source.old_type) {
                    field.new_type = field.new_type.widen();
                }
            } else if let Some(trigger) =
                trigger.filter(|_| !variables.iter().any(|it| it.name == field.name))
            {
                self.bind_trigger_variable(&mut field, trigger);
            }
            field.storage.take_if(|_| field.old_type.is_pseudo());
            variables.push(field);
        }
        variables
    }

    fn bind_trigger_variable(&self, variable: &mut Field, trigger: &Trigger) {
        let to_constant = |text: &String| Content::Constant(text.as_str().into());
        variable.content = match &*variable.name {
            "new" | "old" => {
                (variable.old_type, variable.new_type) =
                    (Type::of_row(trigger.table), Type::of_row(trigger.table));
                let is_null = trigger.null_row.as_deref() == Some(&variable.name);
                Content::Row(self.list_columns(variable.new_type).into()).apply_condition(is_null)
            }
            "tg_argv" => {
                Content::Row(trigger.arguments.iter().map(to_constant).map(Field::from_content).collect())
            }
            "tg_table_name" | "tg_relname" => to_constant(&trigger.table_name),
            "tg_table_schema" => to_constant(&trigger.schema_name),
            name if name.starts_with("tg_") => Content::Unknown,
            _ => return,
        };
    }
}

impl Evaluator<'_, '_> {
    /// Checks each argument against its parameter, and returns it with the parameter's index.
    fn pass_arguments(
        &mut self,
        oid: Oid,
        function: &Function,
        arguments: &[Argument],
    ) -> Vec<(usize, Field)> {
        let input_indexes = function.list_parameter_indexes(|parameter| parameter.is_input);
        let mut values = Vec::new();
        for (position, (argument, content)) in arguments.iter().enumerate() {
            let position =
                argument.cast::<pg_sys::NamedArgExpr>().map_or(position, |named| named.argnumber as usize);
            let Some(&index) = input_indexes.get(position) else { continue };
            let declared_type = Type::from(function.parameters[index].data_type);
            let is_narrow = content.as_sampled_id().is_some() && declared_type.is_narrow_integer();
            self.has_narrow_call |= is_narrow;
            // Whether that is an error is for the parser to tell.
            let content = content.clone().apply_condition(is_narrow);
            let content = self.analysis.store(&Storage::Parameter(oid, index), declared_type, content);
            values.push((index, Field::new("", None, Type::of_expression(*argument), content)));
        }
        values
    }

    /// Returns `None` if the function's body cannot be analyzed.
    pub fn call_user_function(&mut self, call: NodeRef, oid: Oid, arguments: &[Argument]) -> Option<Content> {
        let loaded = self.analysis.load_function(oid)?;
        let (function, routine) = (&loaded.0, loaded.1.as_ref()?);
        let had_narrow_call = self.has_narrow_call;
        let values = self.pass_arguments(oid, function, arguments);
        // An operator keeps its types when its function is widened.
        if call.cast::<pg_sys::OpExpr>().is_some() {
            self.has_narrow_call = had_narrow_call;
        }
        let (caller, analysis) = (self.analysis.site, &mut *self.analysis);
        if analysis.call_stack.iter().any(|(active, _)| *active == oid) {
            return Some(Content::Unknown);
        }
        let site = Site::new(Object::function(oid), caller.is_conditional, caller.is_in_trigger);
        let key =
            (site, Vec::from_iter(values.iter().map(|(index, value)| ArgumentKind::new(*index, value))));
        if !analysis.results.contains_key(&key) {
            analysis.site = site;
            let result = analysis.run_function(oid, function, routine, &values, None);
            analysis.site = caller;
            analysis.results.insert(key.clone(), result);
        }
        let result = analysis.results[&key].clone();
        for (index, value) in &values {
            if let Some(id) = analysis.key_parameters.get(&Storage::Parameter(oid, *index)).cloned() {
                analysis.match_with_key(&value.content, &id);
            }
        }
        if values
            .iter()
            .map(|(_, value)| &value.content)
            .chain([&result])
            .any(|content| content.find_id().is_some())
        {
            analysis.evidence.add_link(caller.object, site.object);
        }
        Some(result)
    }
}
