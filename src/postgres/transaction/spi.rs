//! Running SQL through the Server Programming Interface.
//!
//! pgrx's `Spi` is not used: it takes only UTF-8, and it either reuses the caller's snapshot or assigns a transaction
//! ID, which fails on a standby. Here each statement takes a new snapshot.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;

use pgrx::pg_sys;

use super::value::{Value, allocate_vec};
use crate::postgres::catalog::relation::take_oids;
use crate::postgres::encoding;

pub type Row = Vec<Value>;

/// Runs `body` with these settings, and then reverts every setting that has changed, as PostgreSQL does around an
/// index's functions. After an error, the abort reverts them.
pub fn with_settings<T>(settings: &[(&CStr, &CStr)], body: impl FnOnce() -> T) -> T {
    let (context, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
    // SAFETY: the strings are copied, and the level is closed once.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        for (name, value) in settings {
            let action = pg_sys::GucAction::GUC_ACTION_SAVE;
            pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false);
        }
        let result = body();
        pg_sys::AtEOXact_GUC(false, level);
        result
    }
}

pub fn with_search_path<T>(path: &str, body: impl FnOnce() -> T) -> T {
    let path = CString::new(encoding::encode(path)).expect("a setting has no zero byte");
    with_settings(&[(c"search_path", &path)], body)
}

/// The schemas of `search_path` by name, so that the path means the same after a change of role, despite `$user`.
pub fn resolve_search_path() -> CString {
    // SAFETY: the list is new. A schema's name is a C string, or null if the schema has just been dropped.
    let names =
        unsafe { take_oids(pg_sys::fetch_search_path(false)) }.into_iter().filter_map(|schema| unsafe {
            let name = pg_sys::get_namespace_name(schema).as_ref()?;
            Some(CStr::from_ptr(pg_sys::quote_identifier(name)).to_bytes())
        });
    CString::new(names.collect::<Vec<_>>().join(&b", "[..])).expect("a name has no zero byte")
}

/// Runs `body` inside an SPI connection, with `sql` as a C string. After an error, the abort closes the connection.
fn with_connection<T>(sql: &[u8], body: impl FnOnce(*const c_char) -> T) -> T {
    // SAFETY: at most that many bytes are read, and the copy is freed with the connection.
    unsafe {
        pg_sys::SPI_connect();
        let result = body(pg_sys::pnstrdup(sql.as_ptr().cast(), sql.len()));
        pg_sys::SPI_finish();
        result
    }
}

fn check_status(status: i32) {
    if status < 0 {
        let code = pgrx::PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED;
        pgrx::ereport!(
            ERROR,
            code,
            format!("cannot execute this statement inside a function: SPI error {status}")
        );
    }
}

/// Runs statements in the database's encoding, with `parameters` as `$1` and so on, and returns the rows of the last.
pub fn execute(sql: &[u8], parameters: &[&Value]) -> Vec<Row> {
    let mut types: Vec<_> = parameters.iter().map(|value| value.type_oid()).collect();
    let mut datums: Vec<_> = parameters.iter().map(|value| value.as_datum().unwrap_or(0.into())).collect();
    let nulls: Vec<_> = parameters.iter().map(|value| if value.is_null() { b'n' } else { b' ' }).collect();
    // SAFETY: the arrays have `count` elements. Each column is copied as its own type before the connection ends.
    with_connection(sql, |sql| unsafe {
        let (count, types, datums) = (parameters.len() as i32, types.as_mut_ptr(), datums.as_mut_ptr());
        check_status(match count {
            // Only this call analyzes each statement after the one before it has run.
            0 => pg_sys::SPI_execute(sql, false, 0),
            _ => pg_sys::SPI_execute_with_args(sql, count, types, datums, nulls.as_ptr().cast(), false, 0),
        });
        let Some(table) = pg_sys::SPI_tuptable.as_ref() else { return Vec::new() };
        let copy_column = |tuple, number| {
            let mut is_null = false;
            let datum = pg_sys::SPI_getbinval(tuple, table.tupdesc, number, &mut is_null);
            Value::copy((!is_null).then_some(datum), pg_sys::SPI_gettypeid(table.tupdesc, number))
        };
        let mut rows = allocate_vec(table.numvals as usize);
        for index in 0..table.numvals as usize {
            let mut row = allocate_vec((*table.tupdesc).natts as usize);
            row.extend(
                (1..=(*table.tupdesc).natts).map(|number| copy_column(*table.vals.add(index), number)),
            );
            rows.push(row);
        }
        rows
    })
}

/// The rows of a statement, in memory up to `work_mem` and then in a temporary file, for a later statement to read.
pub struct RowStore {
    relation: pg_sys::EphemeralNamedRelationData,
    /// The subtransaction whose abort frees the store.
    subtransaction: pg_sys::SubTransactionId,
}

impl RowStore {
    /// Runs one statement that returns rows, and stores them as the table `name`.
    pub fn from_statement(name: &'static CStr, sql: &[u8]) -> Self {
        // SAFETY: the store and its descriptor are in the subtransaction's context, which outlives the connection. The
        // receiver detoasts, so the rows do not refer to the table that they came from.
        with_connection(sql, |sql| unsafe {
            let plan = pg_sys::SPI_prepare(sql, 0, null_mut());
            assert!(pg_sys::SPI_is_cursor_plan(plan), "the statement returns rows");
            let source = (*(*pg_sys::SPI_plan_get_plan_sources(plan)).elements).ptr_value;
            let context = pg_sys::CurTransactionContext;
            pg_sys::MemoryContextSwitchTo(context);
            let mut relation = pg_sys::EphemeralNamedRelationData::default();
            relation.md.name = name.as_ptr().cast_mut();
            relation.md.tupdesc =
                pg_sys::CreateTupleDescCopy((*source.cast::<pg_sys::CachedPlanSource>()).resultDesc);
            relation.md.enrtype = pg_sys::EphemeralNameRelationType::ENR_NAMED_TUPLESTORE;
            let store = pg_sys::tuplestore_begin_heap(false, false, pg_sys::work_mem);
            let dest = pg_sys::CreateDestReceiver(pg_sys::CommandDest::DestTuplestore);
            pg_sys::SetTuplestoreDestReceiverParams(dest, store, context, true, null_mut(), null_mut());
            let options = pg_sys::SPIExecuteOptions { dest, ..Default::default() };
            check_status(pg_sys::SPI_execute_plan_extended(plan, &options));
            (relation.reldata, relation.md.enrtuples) = (store.cast(), pg_sys::SPI_processed as f64);
            Self { relation, subtransaction: pg_sys::GetCurrentSubTransactionId() }
        })
    }

    /// Runs a statement that reads the rows, and frees them.
    pub fn drain_into(mut self, sql: &[u8]) {
        // SAFETY: the store exists while its subtransaction is current, and is registered for this connection only.
        with_connection(sql, |sql| unsafe {
            assert_eq!(self.subtransaction, pg_sys::GetCurrentSubTransactionId());
            check_status(pg_sys::SPI_register_relation(&mut self.relation));
            check_status(pg_sys::SPI_execute(sql, false, 0));
            pg_sys::tuplestore_end(self.relation.reldata.cast());
        })
    }
}
