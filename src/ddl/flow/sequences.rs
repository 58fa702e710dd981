//! Finds code that relies on a key's sequence, or bypasses its default.

use pgrx::pg_sys::{self, Oid};

use super::content::Content;
use super::evidence::{self, Object, Remedy};
use super::state::Analysis;
use crate::ddl::locks::catch_error;
use crate::planner::column::Column;
use crate::postgres::parser::constants;

const USE_RETURNING: Remedy =
    Remedy::Advice("Let the default generate the key, and read it with INSERT ... RETURNING.");

fn find_relation(name: &str) -> Oid {
    catch_error(|| constants::get_relation(name)).unwrap_or_default()
}

impl Analysis {
    fn check_sequence(&mut self, relation: Oid) {
        let Some(&is_dropped) = self.old_sequences.get(&relation) else { return };
        let outcome = if is_dropped { "be dropped" } else { "no longer generate the key" };
        let text = format!("uses {}, which will {outcome}", Object::relation(relation).describe());
        self.report(text, is_dropped, b"2BP01", USE_RETURNING);
    }

    /// Checks a relation that the parser has resolved. Only for a function's body does `pg_depend` not show that.
    pub fn check_named_sequence(&mut self, relation: Oid) {
        if self.site.object.class == pg_sys::ProcedureRelationId {
            self.check_sequence(relation);
        }
    }

    /// Checks a name that is resolved as the code runs.
    pub fn check_sequence_name(&mut self, name: &str) {
        self.check_sequence(find_relation(name));
    }

    /// Returns the result of a call of `function`, unless the adoption changes that.
    pub fn check_sequence_function(&mut self, function: Oid, result: Content) -> Content {
        let text = match (function.to_u32(), &result) {
            (pg_sys::F_LASTVAL, _) if !self.old_sequences.is_empty() => {
                "calls lastval, which will not return the key".into()
            }
            (pg_sys::F_PG_GET_SERIAL_SEQUENCE, Content::Constant(name))
                if self.old_sequences.contains_key(&find_relation(name)) =>
            {
                format!("calls pg_get_serial_sequence, which will no longer return {name}")
            }
            _ => return result,
        };
        self.report(text, false, b"55000", USE_RETURNING);
        Content::Unknown
    }

    /// Checks an assignment to a column of the row that is to be inserted.
    pub fn check_default_override(&mut self, column: Column) {
        if self.columns.get(&column).is_some_and(|it| it.gets_default) {
            let text = format!("sets {} in a trigger, over its default", evidence::format_column(column));
            self.report(text, false, b"01000", USE_RETURNING);
        }
    }
}
