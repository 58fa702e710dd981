//! The results of the queries in `sql/adopt/code.sql`.

use pgrx::pg_sys::Oid;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::ddl::sql;
use crate::postgres::transaction::value::Value;

/// Unlike `sql::fetch_json`, this accepts a byte that has no UTF-8 equivalent, as a SQL_ASCII database can have. Such a
/// byte is decoded as `\xNN`, which is not an escape of JSON.
pub fn fetch_input<T: DeserializeOwned>(query: &str, parameter: &Value) -> T {
    let json = sql::fetch_value(query, &[parameter]);
    let json = if json.is_null() { "null".into() } else { json.decode() };
    let parts = Vec::from_iter(json.split(r"\\").map(|part| part.replace(r"\x", r"\\x")));
    serde_json::from_str(&parts.join(r"\\")).expect("the JSON has the fields of the type")
}

#[derive(Deserialize)]
pub struct Code {
    pub columns: Vec<KeyColumn>,
    pub sequences: Vec<Sequence>,
    pub client_search_path: String,
    /// Each view comes after those that it reads.
    pub definitions: Vec<Definition>,
    pub triggers: Vec<Trigger>,
    pub functions: Vec<Oid>,
}

/// A column that stores the values of a key.
#[derive(Deserialize)]
pub struct KeyColumn {
    pub table: Oid,
    pub number: i16,
    pub key_table: Oid,
    pub key_number: i16,
    /// `None` if its type stays.
    pub new_type: Option<Oid>,
    pub sample: String,
    pub gets_default: bool,
}

/// A sequence that stops generating a key.
#[derive(Deserialize)]
pub struct Sequence {
    pub oid: Oid,
    pub is_dropped: bool,
}

/// A view, a policy, a trigger's condition or a default, as a statement.
#[derive(Deserialize)]
pub struct Definition {
    pub class: Oid,
    pub oid: Oid,
    pub sql: String,
    /// The `search_path` that it was printed for.
    pub path: String,
    pub is_recreated: bool,
}

#[derive(Deserialize)]
pub struct Trigger {
    pub function: Oid,
    pub table: Oid,
    pub table_name: String,
    pub schema_name: String,
    pub transition_tables: Vec<String>,
    pub arguments: Vec<String>,
    pub is_conditional: bool,
    /// Whether its function serves other tables too, and can tell them apart. A branch may then be for one of those.
    pub is_shared: bool,
    pub is_before_insert: bool,
    /// `new` or `old`, if it is null for each of the trigger's events.
    pub null_row: Option<String>,
}

#[derive(Deserialize)]
pub struct Function {
    pub name: String,
    pub language: String,
    /// `None` unless the application defines it in SQL or PL/pgSQL.
    pub source: Option<String>,
    pub is_in_extension: bool,
    /// Quoted.
    pub schema: String,
    /// From its `SET` clause.
    pub search_path: Option<String>,
    pub parameters: Vec<Parameter>,
    pub result_type: Oid,
    pub type_references: Vec<TypeReference>,
}

#[derive(Deserialize)]
pub struct Parameter {
    pub name: String,
    pub data_type: Oid,
    pub is_input: bool,
    pub is_output: bool,
}

/// A variable that is declared with `%TYPE`. The compiled function has only the type that this resolved to.
#[derive(Deserialize)]
pub struct TypeReference {
    pub variable: String,
    /// Quoted. It is empty if the reference is to another variable.
    pub table: String,
    pub name: String,
}

impl Function {
    pub fn list_parameter_indexes(&self, is_listed: fn(&Parameter) -> bool) -> Vec<usize> {
        (0..self.parameters.len()).filter(|&index| is_listed(&self.parameters[index])).collect()
    }
}
