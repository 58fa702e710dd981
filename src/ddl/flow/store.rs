//! Checks whether a value fits where it is stored.

use pgrx::pg_sys::{FLOAT4OID, FLOAT8OID};

use super::content::{Content, Field, Id, Storage};
use super::evidence::{self, Object, Remedy};
use super::state::Analysis;
use crate::ddl::locks::catch_error;
use crate::postgres::parser::constants;
use crate::postgres::parser::types::Type;

const USE_WIDER_TYPE: &str = "Use a type that has room for an ID, such as bigint.";

/// Whether `sample` is too large or too long for a number or string type.
pub fn is_rejected(sample: &str, data_type: Type) -> bool {
    let scalar = data_type.get_scalar();
    scalar.is_number_or_string()
        && catch_error(|| constants::check_input(sample, scalar))
            .is_err_and(|it| matches!(&it.sqlstate, b"22001" | b"22003"))
}

fn is_rounded(sample: &str, data_type: Type) -> bool {
    sample.parse().is_ok_and(|number: i64| match data_type.get_scalar().oid {
        FLOAT4OID => number.unsigned_abs() > 1 << f32::MANTISSA_DIGITS,
        FLOAT8OID => number.unsigned_abs() > 1 << f64::MANTISSA_DIGITS,
        _ => false,
    })
}

impl Analysis {
    fn describe_storage(&self, storage: &Storage, data_type: Type) -> String {
        let describe_owner = |function| match Object::function(function) {
            object if object == self.site.object => String::new(),
            object => format!(" of {}", object.describe()),
        };
        let name = match storage {
            Storage::Column(column) => Object::relation(column.table).describe_column(column.number),
            Storage::Parameter(function, index) => {
                match self.functions[function].0.parameters[*index].name.as_str() {
                    "" => format!("parameter ${}{}", index + 1, describe_owner(*function)),
                    name => format!("parameter {name}{}", describe_owner(*function)),
                }
            }
            Storage::Variable(_, name) => format!("variable {name}"),
            Storage::Result(function) => format!("the result{}", describe_owner(*function)),
            Storage::Cast => "a cast".into(),
            Storage::ColumnDefinition => "a column definition".into(),
            Storage::Subscript => "an array subscript".into(),
        };
        format!("{name}, of type {}", data_type.format())
    }

    /// Reports it if `storage` is too narrow for `content`. Returns what `storage` would hold once it is wide enough.
    pub fn store(&mut self, storage: &Storage, data_type: Type, content: Content) -> Content {
        if let Storage::Column(column) = storage
            && let Some(id) = self.columns.get(column).and_then(|it| it.content.as_sampled_id()).cloned()
        {
            self.match_with_key(&content, &id);
        }
        let Content::Id(id) = &content else { return content };
        let is_truncated = *storage == Storage::Cast && data_type.can_embed_number();
        let (verb, is_certain) = match &id.sample {
            Some(sample) if is_truncated && is_rejected(sample, data_type) => ("truncates", false),
            Some(sample) if is_rejected(sample, data_type) => ("puts", self.is_certain(id)),
            Some(sample) if is_rounded(sample, data_type) => ("rounds", false),
            None if data_type.is_narrow_integer() => ("may put", false),
            _ => return content,
        };
        let is_declared = !matches!(storage, Storage::Cast | Storage::ColumnDefinition | Storage::Subscript);
        let can_widen = is_declared && data_type.widen() != data_type;
        let remedy = if can_widen { Remedy::Widen(storage.clone()) } else { Remedy::Advice(USE_WIDER_TYPE) };
        let (key, target) = (evidence::format_column(id.key), self.describe_storage(storage, data_type));
        self.report(format!("{verb} {key} in {target}"), is_certain, b"22003", remedy);
        if is_declared && id.sample.is_some() { content.apply_condition(true) } else { Content::Unknown }
    }

    /// A value that is compared with a key, or stored in one, is a key too. So its storage must be wide enough.
    pub fn match_with_key(&mut self, content: &Content, id: &Id) {
        let Content::Stored(storage, data_type) = content else { return };
        if let Storage::Parameter(..) = storage {
            self.key_parameters.insert(storage.clone(), id.clone());
        }
        if data_type.is_narrow_integer() {
            let (key, source) = (evidence::format_column(id.key), self.describe_storage(storage, *data_type));
            let advice = match storage {
                Storage::Column(_) => "If the column holds the key, add it to extra_columns.",
                _ => USE_WIDER_TYPE,
            };
            self.report(format!("expects {key} in {source}"), false, b"22003", Remedy::Advice(advice));
        }
    }

    /// Assigns a scalar or a row, with the conversions of PL/pgSQL.
    pub fn assign(&mut self, target: &mut Field, value: &Field) {
        let Some(storage) = &target.storage else {
            *target = Field { name: target.name.clone(), storage: None, ..value.clone() };
            return;
        };
        let mut fields = self.list_fields(&Content::Unknown, target.new_type).to_vec();
        let content = if fields.is_empty() {
            self.store(storage, target.new_type, value.content.clone())
        } else {
            self.assign_fields(fields.iter_mut(), value);
            Content::from_fields(fields)
        };
        // A constant may be assigned in a branch, so the variable may still hold the key.
        let is_constant = matches!(content, Content::Constant(_) | Content::Null);
        target.content = if is_constant {
            std::mem::take(&mut target.content).apply_condition(true).merge(content)
        } else {
            content
        };
    }

    /// Assigns the fields of `row` by position. If they are not known, each may contain whichever key the row does.
    pub fn assign_fields<'a>(&mut self, targets: impl Iterator<Item = &'a mut Field>, row: &Field) {
        let fields = self.list_fields(&row.content, row.new_type);
        let unknown_field = Field::from_content(self.summarize(&row.content, row.new_type));
        let padding = std::iter::repeat(&unknown_field).take_while(|_| fields.is_empty());
        targets.zip(fields.iter().chain(padding)).for_each(|(target, field)| self.assign(target, field));
    }
}
