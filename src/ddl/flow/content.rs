//! What the analysis knows about a value.

use std::rc::Rc;

use pgrx::pg_sys::Oid;

use crate::planner::column::Column;
use crate::postgres::parser::types::Type;

/// An array has the content of its elements.
#[derive(Clone, Default)]
pub enum Content {
    #[default]
    Unknown,
    Null,
    Constant(Rc<str>),
    /// It is computed from a key.
    Id(Id),
    /// It was read unchanged from a storage that is not known to hold a key.
    Stored(Storage, Type),
    Row(Rc<[Field]>),
}

#[derive(Clone)]
pub struct Id {
    pub key: Column,
    /// The value for a new ID. `None` if the value only may contain the key, as the JSON of a row does.
    pub sample: Option<Rc<str>>,
    /// Whether every row with a new ID produces this value.
    pub is_certain: bool,
}

/// Something whose declared type limits a value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Storage {
    Column(Column),
    /// A function, and an index among its input and output parameters.
    Parameter(Oid, usize),
    Variable(Oid, Rc<str>),
    Result(Oid),
    Cast,
    /// One of the list after a function that returns `record`.
    ColumnDefinition,
    Subscript,
}

/// A variable, an output column of a query, or a field of a row.
#[derive(Clone)]
pub struct Field {
    pub name: Rc<str>,
    /// `None` if it takes the type of each value that it is assigned.
    pub storage: Option<Storage>,
    pub old_type: Type,
    /// The type after the adoption.
    pub new_type: Type,
    pub content: Content,
}

impl Field {
    pub fn new(name: &str, storage: Option<Storage>, data_type: Type, content: Content) -> Self {
        Self { name: name.into(), storage, old_type: data_type, new_type: data_type, content }
    }

    /// Returns a value that has no name and no known type.
    pub fn from_content(content: Content) -> Self {
        Self::new("", None, pgrx::pg_sys::RECORDOID.into(), content)
    }
}

impl Content {
    /// Keeps two levels of rows, or a row that is repeatedly assigned to its own fields would grow exponentially.
    pub fn from_fields(fields: impl IntoIterator<Item = Field>) -> Self {
        let flatten = |field: &Field| match &field.content {
            row @ Self::Row(_) => {
                let content = row.find_id().map_or(Self::Unknown, |id| Self::may_contain(id.key));
                Field { content, ..field.clone() }
            }
            _ => field.clone(),
        };
        let limit_depth = |field: Field| match &field.content {
            Self::Row(inner) => Field { content: Self::Row(inner.iter().map(flatten).collect()), ..field },
            _ => field,
        };
        Self::Row(fields.into_iter().map(limit_depth).collect())
    }

    /// Returns the content of a value that is either this one or `other`.
    pub fn merge(self, other: Self) -> Self {
        let get_rank = |content: &Self| match content {
            Self::Null => 0,
            Self::Constant(_) => 1,
            Self::Unknown => 2,
            Self::Stored(..) => 3,
            Self::Row(_) => 4,
            Self::Id(id) => 5 + u8::from(id.sample.is_some()),
        };
        match (&self, &other) {
            (Self::Constant(text), Self::Constant(other_text)) if text != other_text => Self::Unknown,
            _ if get_rank(&other) > get_rank(&self) => other,
            _ => self,
        }
    }

    /// Returns the content of a value that only some rows produce, if `is_conditional`.
    pub fn apply_condition(self, is_conditional: bool) -> Self {
        match self {
            Self::Id(id) if is_conditional => Self::Id(Id { is_certain: false, ..id }),
            Self::Row(fields) if is_conditional => {
                let apply =
                    |it: &Field| Field { content: it.content.clone().apply_condition(true), ..it.clone() };
                Self::Row(fields.iter().map(apply).collect())
            }
            _ => self,
        }
    }

    pub fn may_contain(key: Column) -> Self {
        Self::Id(Id { key, sample: None, is_certain: false })
    }

    /// Returns the first ID in the value or its fields.
    pub fn find_id(&self) -> Option<&Id> {
        match self {
            Self::Id(id) => Some(id),
            Self::Row(fields) => fields.iter().find_map(|field| field.content.find_id()),
            _ => None,
        }
    }

    /// Returns the ID, if the value is known to be computed from one.
    pub fn as_sampled_id(&self) -> Option<&Id> {
        if let Self::Id(id @ Id { sample: Some(_), .. }) = self { Some(id) } else { None }
    }
}
