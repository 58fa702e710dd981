//! The state of one analysis: which columns hold a key, which code is being read, and what has been found.

use std::collections::HashMap;
use std::rc::Rc;

use pgrx::pg_sys::{self, Oid};

use super::content::{Content, Field, Id, Storage};
use super::evidence::{Evidence, Object, Problem, Remedy};
use super::input::{Code, Function};
use crate::ddl::locks::catch_error;
use crate::planner::column::Column;
use crate::postgres::node::function;
use crate::postgres::parser::routine::Routine;
use crate::postgres::parser::types::{Attribute, Type};
use crate::postgres::transaction::subtransaction;

/// A column of a table that stores a key, or of a view that reads one.
pub struct KnownColumn {
    /// `None` if its type stays.
    pub new_type: Option<Type>,
    pub content: Content,
    pub gets_default: bool,
}

/// The statement that is being analyzed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub object: Object,
    pub line: i32,
    /// Whether a row with a new ID can be written or read without evaluating it.
    pub is_conditional: bool,
    /// Whether it is in a trigger's function, or in one that such a function calls.
    pub is_in_trigger: bool,
}

/// What the analysis of a call depends on in an argument.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ArgumentKind {
    index: usize,
    data_type: Type,
    /// An ID's key, the length of its sample, and whether it is certain.
    id: Option<(Column, Option<usize>, bool)>,
}

impl ArgumentKind {
    pub fn new(index: usize, value: &Field) -> Self {
        let id =
            value.content.find_id().map(|id| (id.key, id.sample.as_deref().map(str::len), id.is_certain));
        Self { index, data_type: value.new_type, id }
    }
}

pub struct Analysis {
    pub columns: HashMap<Column, KnownColumn>,
    /// A key that each of these tables stores.
    table_keys: HashMap<Oid, Column>,
    /// What `snowflake_next` returns.
    pub new_id: Content,
    /// Whether each sequence that stops generating a key is dropped.
    pub old_sequences: HashMap<Oid, bool>,
    /// The parameters that their functions compare with a key, or store in one.
    pub key_parameters: HashMap<Storage, Id>,
    pub functions: HashMap<Oid, Rc<(Function, Option<Routine>)>>,
    pub results: HashMap<(Site, Vec<ArgumentKind>), Content>,
    /// The functions that are being analyzed, each with its `search_path`.
    pub call_stack: Vec<(Oid, String)>,
    pub client_search_path: String,
    pub site: Site,
    pub evidence: Evidence,
}

impl Site {
    pub fn new(object: Object, is_conditional: bool, is_in_trigger: bool) -> Self {
        Self { object, line: 0, is_conditional, is_in_trigger }
    }
}

impl Analysis {
    pub fn new(code: &Code) -> Self {
        let (mut columns, mut table_keys, mut new_id) = (HashMap::new(), HashMap::new(), Content::Unknown);
        for column in &code.columns {
            let key = Column { table: column.key_table, number: column.key_number };
            let content =
                Content::Id(Id { key, sample: Some(column.sample.as_str().into()), is_certain: true });
            new_id = new_id.merge(content.clone().apply_condition(true));
            let (new_type, gets_default) = (column.new_type.map(Type::from), column.gets_default);
            columns.insert(
                Column { table: column.table, number: column.number },
                KnownColumn { new_type, content, gets_default },
            );
            if gets_default || !table_keys.contains_key(&column.table) {
                table_keys.insert(column.table, key);
            }
        }
        Self {
            columns,
            table_keys,
            new_id,
            old_sequences: code
                .sequences
                .iter()
                .map(|sequence| (sequence.oid, sequence.is_dropped))
                .collect(),
            key_parameters: HashMap::new(),
            functions: HashMap::new(),
            results: HashMap::new(),
            call_stack: Vec::new(),
            client_search_path: code.client_search_path.clone(),
            site: Site::new(Object::function(pg_sys::InvalidOid), true, false),
            evidence: Evidence::default(),
        }
    }

    pub fn report(&mut self, text: String, is_certain: bool, sqlstate: &[u8; 5], remedy: Remedy) {
        let (line, sqlstate) = (self.site.line, sqlstate.escape_ascii().to_string());
        self.evidence.add_problem(self.site.object, Problem { text, line, is_certain, sqlstate, remedy });
    }

    pub fn report_unverified(&mut self, reason: &str) {
        let line = Some(self.site.line).filter(|&line| line > 0).map(|line| format!("line {line}: "));
        self.evidence.add_unverified(self.site.object, line.unwrap_or_default() + reason);
    }

    /// Runs `analyze`, and releases its locks and memory. If it raises an error, as it does when code is nested too
    /// deeply or has just been dropped, the current site is reported as unverified.
    pub fn run_isolated<T>(&mut self, analyze: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let (site, depth) = (self.site, self.call_stack.len());
        subtransaction::run_and_roll_back(|| catch_error(|| analyze(self))).unwrap_or_else(|error| {
            self.site = site;
            self.call_stack.truncate(depth);
            self.report_unverified(&error.message.decode());
            None
        })
    }

    pub fn is_certain(&self, id: &Id) -> bool {
        id.is_certain && !self.site.is_conditional
    }

    pub fn find_new_type(&self, column: Column) -> Option<Type> {
        self.columns.get(&column)?.new_type
    }

    /// A trigger often splits a path or a document of IDs that the application has written. So in a trigger, any text
    /// beside a key may contain it.
    pub fn read_column(&self, column: Column, data_type: Type) -> Content {
        if let Some(known) = self.columns.get(&column) {
            known.content.clone()
        } else if data_type.is_narrow_integer() && !function::is_builtin(column.table) {
            Content::Stored(Storage::Column(column), data_type)
        } else {
            let key = self
                .table_keys
                .get(&column.table)
                .filter(|_| self.site.is_in_trigger && data_type.can_embed_number());
            key.copied().map_or(Content::Unknown, Content::may_contain)
        }
    }

    /// Lists the columns of a named row type, as they are in a row with new IDs. Other types have none.
    pub fn list_columns(&self, row_type: Type) -> Vec<Field> {
        let Some(table) = row_type.find_relation() else { return Vec::new() };
        let to_field = |Attribute { name, number, data_type }| {
            let column = Column { table, number };
            let field = Field::new(
                &name,
                Some(Storage::Column(column)),
                data_type,
                self.read_column(column, data_type),
            );
            Field { new_type: self.find_new_type(column).unwrap_or(data_type), ..field }
        };
        row_type.list_attributes().into_iter().map(to_field).collect()
    }

    /// Lists the fields of a row, as far as its content or its type shows them.
    pub fn list_fields(&self, content: &Content, data_type: Type) -> Rc<[Field]> {
        let to_uncertain = |field: Field| Field { content: field.content.apply_condition(true), ..field };
        match content {
            Content::Row(fields) => fields.clone(),
            _ => self.list_columns(data_type).into_iter().map(to_uncertain).collect(),
        }
    }

    /// Lists the contents of a row's fields by attribute number, from 1 to `count`.
    pub fn read_fields(&self, content: &Content, data_type: Type, count: usize) -> Vec<Content> {
        let fields = self.list_fields(content, data_type);
        let mut contents =
            vec![
                if fields.is_empty() { self.summarize(content, data_type) } else { Content::Unknown };
                count
            ];
        for (index, field) in fields.iter().enumerate() {
            let index = if let Some(Storage::Column(column)) = field.storage {
                column.number as usize - 1
            } else {
                index
            };
            contents.get_mut(index).into_iter().for_each(|slot| *slot = field.content.clone());
        }
        contents
    }

    /// Returns the content of a value that is computed from this one in an unknown way.
    pub fn summarize(&self, content: &Content, data_type: Type) -> Content {
        let table_key =
            data_type.get_scalar().find_relation().and_then(|table| self.table_keys.get(&table).copied());
        table_key.or_else(|| Some(content.find_id()?.key)).map_or(Content::Unknown, Content::may_contain)
    }
}
