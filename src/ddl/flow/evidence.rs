//! What the analysis finds, and its conversion to one finding for each object.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use pgrx::pg_sys::{self, Oid};
use serde::Serialize;
use serde_json::json;

use super::content::Storage;
use crate::ddl::sql;
use crate::planner::column::Column;
use crate::postgres::encoding;
use crate::postgres::transaction::value::Value;

const MAX_LISTED_PROBLEMS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Object {
    pub class: Oid,
    pub oid: Oid,
}

pub enum Remedy {
    /// Making it a `bigint`, for which a statement can be generated.
    Widen(Storage),
    /// That of the other problems of the same statement.
    Same,
    /// A sentence.
    Advice(&'static str),
    /// A sentence. Until it is followed, widening the object's variables would make the object fail.
    Prerequisite(&'static str),
}

pub struct Problem {
    /// A clause about the object.
    pub text: String,
    /// 0 if the object has only one statement.
    pub line: i32,
    pub is_certain: bool,
    pub sqlstate: String,
    pub remedy: Remedy,
}

/// A `pgsnowflake.finding`.
#[derive(Serialize)]
pub struct Finding {
    severity: &'static str,
    object: String,
    problem: String,
    fix: String,
    code: String,
}

#[derive(Default)]
pub struct Evidence {
    /// In the order in which their analysis ended, so that a function precedes its callers.
    objects: Vec<Object>,
    problems: HashMap<Object, Vec<Problem>>,
    /// The objects between which a key is passed, in both directions.
    links: HashMap<Object, Vec<Object>>,
    /// The queries of each function's `RETURN QUERY` statements.
    returned_queries: HashMap<Object, Vec<String>>,
    unverified: Vec<(Object, String)>,
}

impl Object {
    pub fn function(oid: Oid) -> Self {
        Self { class: pg_sys::ProcedureRelationId, oid }
    }

    pub fn relation(oid: Oid) -> Self {
        Self { class: pg_sys::RelationRelationId, oid }
    }

    pub fn describe(self) -> String {
        self.describe_column(0)
    }

    pub fn describe_column(self, number: i16) -> String {
        let arguments = [Value::new(self.class), Value::new(self.oid), Value::new(i32::from(number))];
        let query = "SELECT coalesce(pg_describe_object($1, $2, $3), 'a dropped object')";
        sql::fetch_value(query, &arguments.each_ref()).decode()
    }
}

/// Returns `schema.table.column`.
pub fn format_column(Column { table, number }: Column) -> String {
    let query = "SELECT identity FROM pg_identify_object('pg_class'::regclass, $1, $2)";
    sql::fetch_value(query, &[&Value::new(table), &Value::new(i32::from(number))]).decode()
}

fn remove_duplicates<T: Copy + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|&item| seen.insert(item)).collect()
}

impl Evidence {
    /// Ignores a problem that the object already has, unless only the new one is certain.
    pub fn add_problem(&mut self, object: Object, problem: Problem) {
        let widened = match problem.remedy {
            Remedy::Widen(Storage::Parameter(function, _)) => Some(Object::function(function)),
            Remedy::Widen(Storage::Column(column)) => Some(Object::relation(column.table)),
            _ => None,
        };
        if let Some(widened) = widened {
            self.problems.entry(widened).or_default();
            self.add_link(object, widened);
        }
        let problems = self.problems.entry(object).or_default();
        match problems.iter_mut().find(|known| known.text == problem.text) {
            Some(known) if problem.is_certain && !known.is_certain => *known = problem,
            Some(_) => {}
            None => problems.push(problem),
        }
    }

    pub fn add_link(&mut self, caller: Object, callee: Object) {
        self.links.entry(caller).or_default().push(callee);
        self.links.entry(callee).or_default().push(caller);
    }

    pub fn add_unverified(&mut self, object: Object, reason: String) {
        self.unverified.push((object, reason));
    }

    pub fn finish_object(&mut self, object: Object, returned_queries: Vec<String>) {
        if self.returned_queries.insert(object, returned_queries).is_none() {
            self.objects.push(object);
        }
    }

    pub fn list_findings(&self) -> Vec<Finding> {
        let mut widenings = HashMap::new();
        let to_finding = |object: &Object| {
            let mut problems = Vec::from_iter(self.problems.get(object)?);
            problems.sort_by_key(|problem| (!problem.is_certain, problem.line));
            let is_error = problems.first()?.is_certain;
            let can_widen =
                |it: &&Problem| !it.is_certain || matches!(it.remedy, Remedy::Widen(_) | Remedy::Same);
            let has_statement = is_error && problems.iter().all(can_widen);
            let statement = has_statement.then(|| self.find_widening(*object, &mut widenings)).flatten();
            let advice = format_advice(&problems);
            Some(Finding {
                severity: if is_error { "error" } else { "warning" },
                object: object.describe(),
                problem: format_problems(&problems),
                fix: statement
                    .or_else(|| is_error.then(|| format_view_removal(*object, &advice))?)
                    .unwrap_or(advice),
                code: problems[0].sqlstate.clone(),
            })
        };
        self.objects.iter().filter_map(to_finding).chain(self.describe_unverified()).collect()
    }

    /// Returns the statements that widen all that `object` needs. A function whose types change must change together
    /// with those that pass it the key or get the key from it, or they would fail until the adoption.
    fn find_widening(&self, object: Object, cache: &mut HashMap<Object, Option<String>>) -> Option<String> {
        if let Some(statements) = cache.get(&object) {
            return statements.clone();
        }
        let (mut group, mut pending) = (HashSet::from([object]), vec![object]);
        while let Some(member) = pending.pop() {
            let linked = self.links.get(&member).into_iter().flatten();
            pending.extend(linked.filter(|it| self.problems.contains_key(it) && group.insert(**it)));
        }
        let statements =
            self.format_widening(&Vec::from_iter(self.objects.iter().filter(|it| group.contains(it))));
        cache.extend(group.into_iter().map(|member| (member, statements.clone())));
        statements
    }

    fn format_widening(&self, group: &[&Object]) -> Option<String> {
        let mut changes = Vec::new();
        for problem in group.iter().flat_map(|member| &self.problems[member]) {
            changes.push(match &problem.remedy {
                Remedy::Widen(Storage::Column(column)) => {
                    json!({"relation": column.table, "number": column.number})
                }
                Remedy::Widen(Storage::Parameter(oid, index)) => {
                    json!({"function": oid, "number": index + 1})
                }
                Remedy::Widen(Storage::Variable(oid, name)) => json!({"function": oid, "variable": **name}),
                Remedy::Widen(Storage::Result(oid)) => json!({"function": oid, "number": 0}),
                Remedy::Prerequisite(_) => return None,
                _ => continue,
            });
        }
        let functions = group.iter().filter(|member| member.class == pg_sys::ProcedureRelationId);
        let functions = functions.map(|it| json!({"function": it.oid, "queries": self.returned_queries[it]}));
        let arguments = [changes, functions.collect()].map(|rows| Value::from_json(&rows));
        let statements =
            sql::fetch_value("SELECT pgsnowflake.format_widening($1::json, $2::json)", &arguments.each_ref());
        decode_statements(&statements)
    }

    fn describe_unverified(&self) -> Option<Finding> {
        let mut seen = HashSet::new();
        let objects = self.unverified.iter().filter(|(object, _)| seen.insert(*object));
        let descriptions =
            Vec::from_iter(objects.map(|(object, reason)| format!("{} ({reason})", object.describe())));
        (!descriptions.is_empty()).then(|| Finding {
            severity: "warning",
            object: "code that may use the key".into(),
            problem: format!("could not be verified: {}", descriptions.join("; ")),
            fix: "Review it, and test it on a copy of the database.".into(),
            code: "01000".into(),
        })
    }
}

fn format_problems(problems: &[&Problem]) -> String {
    let format_problem = |problem: &&Problem| match problem.line {
        0 => problem.text.clone(),
        line => format!("{} (line {line})", problem.text),
    };
    let omitted_count = problems.len().checked_sub(MAX_LISTED_PROBLEMS).filter(|&count| count > 0);
    let listed = problems.iter().take(MAX_LISTED_PROBLEMS).map(format_problem);
    Vec::from_iter(listed.chain(omitted_count.map(|count| format!("and {count} more")))).join("; ")
}

fn format_advice(problems: &[&Problem]) -> String {
    let (mut sentences, mut columns) = (Vec::new(), Vec::new());
    for problem in problems {
        match problem.remedy {
            Remedy::Advice(sentence) | Remedy::Prerequisite(sentence) => sentences.push(sentence),
            Remedy::Widen(Storage::Column(column)) => columns.push(column),
            Remedy::Widen(_) => sentences.push("Declare what holds the key as bigint."),
            Remedy::Same => {}
        }
    }
    let names = Vec::from_iter(remove_duplicates(columns).into_iter().map(format_column)).join(", ");
    let widening = format!("Make these bigint, as extra_columns does for a table's columns: {names}.");
    sentences.extend((!names.is_empty()).then_some(widening.as_str()));
    remove_duplicates(sentences).join(" ")
}

/// A view's columns cannot change their types, so it is replaced by dropping it.
fn format_view_removal(object: Object, advice: &str) -> Option<String> {
    (object.class == pg_sys::RelationRelationId).then_some(())?;
    let query = "SELECT pgsnowflake.format_removal($1, $2, 0, $3 || ' Then create it again.')";
    let arguments = [Value::new(object.class), Value::new(object.oid), Value::new(advice)];
    decode_statements(&sql::fetch_value(query, &arguments.each_ref()))
}

/// Returns `None` for a null, and for a text that has no UTF-8 equivalent, since an escape would change its meaning.
fn decode_statements(statements: &Value) -> Option<String> {
    let text = (!statements.is_null()).then(|| statements.decode())?;
    (encoding::encode(&text) == statements.as_text()).then_some(text)
}
