//! Data types, and the columns of row types.

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, INT2OID, INT4OID, InvalidOid, Oid};

use crate::postgres::encoding;
use crate::postgres::node::{NodeRef, function};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Type {
    pub oid: Oid,
    pub modifier: i32,
}

pub struct Attribute {
    pub name: String,
    pub number: i16,
    pub data_type: Type,
}

impl From<Oid> for Type {
    fn from(oid: Oid) -> Self {
        Self { oid, modifier: -1 }
    }
}

// Each lookup here accepts any OID, or raises an error.
impl Type {
    pub fn of_expression(expression: NodeRef) -> Self {
        // SAFETY: it is a node.
        Self { oid: expression.get_type(), modifier: unsafe { pg_sys::exprTypmod(expression.as_ptr()) } }
    }

    pub fn of_column(table: Oid, number: i16) -> Self {
        let (mut oid, mut modifier, mut collation) = (InvalidOid, -1, InvalidOid);
        // SAFETY: see above.
        unsafe { pg_sys::get_atttypetypmodcoll(table, number, &mut oid, &mut modifier, &mut collation) };
        Self { oid, modifier }
    }

    /// Returns the type of a table's rows.
    pub fn of_row(table: Oid) -> Self {
        // SAFETY: see above.
        unsafe { pg_sys::get_rel_type_id(table) }.into()
    }

    /// Returns the type that remains when all domains and arrays are removed.
    pub fn get_scalar(self) -> Self {
        let mut modifier = self.modifier;
        // SAFETY: see above.
        let oid = unsafe { pg_sys::getBaseTypeAndTypmod(self.oid, &mut modifier) };
        // SAFETY: see above.
        match unsafe { pg_sys::get_element_type(oid) } {
            Oid::INVALID => Self { oid, modifier },
            oid => Self { oid, modifier }.get_scalar(),
        }
    }

    /// Returns `pg_type.typcategory`.
    pub fn get_category(self) -> u8 {
        // SAFETY: see above.
        unsafe { pg_sys::TypeCategory(self.oid) as u8 }
    }

    pub fn is_pseudo(self) -> bool {
        self.get_category() == pg_sys::TYPCATEGORY_PSEUDOTYPE
    }

    /// Whether its scalar type is `smallint` or `integer`.
    pub fn is_narrow_integer(self) -> bool {
        matches!(self.get_scalar().oid, INT2OID | INT4OID)
    }

    /// Returns `bigint` or `bigint[]` in place of a narrow integer or an array of one.
    pub fn widen(self) -> Self {
        match self.oid {
            INT2OID | INT4OID => pg_sys::INT8OID.into(),
            pg_sys::INT2ARRAYOID | pg_sys::INT4ARRAYOID => pg_sys::INT8ARRAYOID.into(),
            _ => self,
        }
    }

    /// Whether a value of this type can have a number as a part, as text, JSON and a record can.
    pub fn can_embed_number(self) -> bool {
        use pg_sys::{TYPCATEGORY_PSEUDOTYPE, TYPCATEGORY_STRING, TYPCATEGORY_USER};
        matches!(
            self.get_scalar().get_category(),
            TYPCATEGORY_STRING | TYPCATEGORY_USER | TYPCATEGORY_PSEUDOTYPE
        )
    }

    /// Whether it is a built-in number or string. Converting one to or from text runs no code of a user.
    pub fn is_number_or_string(self) -> bool {
        function::is_builtin(self.oid)
            && matches!(self.get_category(), pg_sys::TYPCATEGORY_NUMERIC | pg_sys::TYPCATEGORY_STRING)
    }

    /// Returns the table, view or composite type that defines the columns of this row type.
    pub fn find_relation(self) -> Option<Oid> {
        // A sequence has no row type.
        (self.oid != InvalidOid).then_some(())?;
        // SAFETY: see above.
        Some(unsafe { pg_sys::get_typ_typrelid(pg_sys::getBaseType(self.oid)) })
            .filter(|&it| it != InvalidOid)
    }

    /// It raises an error unless this is a row type.
    pub fn list_attributes(self) -> Vec<Attribute> {
        // SAFETY: the descriptor is a copy, which the wrapper frees. A `name` ends with a zero byte.
        unsafe {
            let copy = pg_sys::lookup_rowtype_tupdesc_copy(pg_sys::getBaseType(self.oid), -1);
            let to_attribute = |column: pg_sys::FormData_pg_attribute| Attribute {
                name: encoding::decode_name(column.attname.data.as_ptr()),
                number: column.attnum,
                data_type: Self { oid: column.atttypid, modifier: column.atttypmod },
            };
            PgTupleDesc::from_pg_is_copy(copy)
                .iter()
                .filter(|it| !it.attisdropped)
                .map(to_attribute)
                .collect()
        }
    }

    pub fn format(self) -> String {
        // SAFETY: see above. The result is a C string.
        unsafe { encoding::decode_name(pg_sys::format_type_with_typemod(self.oid, self.modifier)) }
    }
}
