//! Parses SQL and resolves its names, as if some columns had other types. Nothing is planned or run.
//!
//! The parser copies the columns' types from the catalog into a namespace, and calls a hook before it reads from that.
//! The hook changes the copy. So the catalog is not written, and no lock is taken that a client would wait for. The
//! parser still reads the catalog for the target of an assignment, for a cast to a row type, and for `(row).*`.

use std::collections::HashSet;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, ColumnRef, Node, NodeTag, Oid, ParseState, Query, RTEKind, RangeTblEntry};
use pgrx::{PgBox, pg_guard};

use super::constants::allocate_string;
use super::markers::{self, Marker};
use super::routine::Sql;
use super::types::Type;
use crate::model::error::Result;
use crate::postgres::catalog::object_access;
use crate::postgres::encoding::decode_name;
use crate::postgres::node::{Arena, NodeRef, View};

/// What a name outside the statement refers to. It becomes a `Param` with this `id`.
pub struct Parameter {
    pub id: i32,
    pub data_type: Type,
    /// For `name.*` to expand, if the type is `record`.
    pub fields: Vec<(String, Parameter)>,
}

pub trait Environment {
    /// Returns the type that a column is to have instead of its own.
    fn find_column_type(&self, table: Oid, number: i16) -> Option<Type>;
    /// `parts` is a dotted name, or `$1` and so on.
    fn resolve_variable(&mut self, parts: &[String]) -> Option<Parameter>;
    fn prefers_variables(&self) -> bool;
    /// Lists a trigger's transition tables, each with the table whose columns it has.
    fn list_transition_tables(&self) -> Vec<(String, Oid)>;
}

struct HookState<'environment> {
    environment: &'environment mut dyn Environment,
    retyped_items: HashSet<*mut pg_sys::ParseNamespaceItem>,
}

/// Runs `body` in the memory context of the current subtransaction, whose rollback frees all that the parser allocates.
pub fn with_arena<T>(body: impl FnOnce(Arena) -> T) -> T {
    // SAFETY: the context exists until the subtransaction ends, and `body` cannot keep a node. The abort that follows
    // an error switches the context.
    unsafe {
        let previous = pg_sys::MemoryContextSwitchTo(pg_sys::CurTransactionContext);
        let result = body(Arena::new());
        pg_sys::MemoryContextSwitchTo(previous);
        result
    }
}

/// Returns a query for each statement. For an assignment, it is a query for the value.
pub fn parse<'plan>(
    arena: Arena<'plan>,
    sql: &Sql,
    environment: &mut dyn Environment,
) -> Vec<View<'plan, Query>> {
    let mut state = HookState { environment, retyped_items: HashSet::new() };
    let source = allocate_string(&sql.text);
    // SAFETY: these are the steps of `parse_analyze_withcb`. The hooks get `state`, which outlives the parser's calls.
    let analyze = |statement: NodeRef| unsafe {
        let statement = statement.as_ptr::<pg_sys::RawStmt>();
        if (*(*statement).stmt).type_ == NodeTag::T_PLAssignStmt {
            (*statement).stmt = (*(*statement).stmt.cast::<pg_sys::PLAssignStmt>()).val.cast();
        }
        markers::add_markers((*statement).stmt);
        let parser = pg_sys::make_parsestate(null_mut());
        ((*parser).p_sourcetext, (*parser).p_queryEnv) = (source, pg_sys::create_queryEnv());
        for (name, table) in state.environment.list_transition_tables() {
            let mut relation = PgBox::<pg_sys::EphemeralNamedRelationData>::alloc0();
            (relation.md.name, relation.md.reliddesc) = (allocate_string(&name), table);
            pg_sys::register_ENR((*parser).p_queryEnv, relation.into_pg());
        }
        (*parser).p_pre_columnref_hook = Some(before_column_reference);
        (*parser).p_post_columnref_hook = Some(after_column_reference);
        (*parser).p_paramref_hook = Some(on_parameter_reference);
        (*parser).p_ref_hook_state = (&raw mut state).cast();
        arena.wrap_non_null(pg_sys::transformTopLevelStmt(parser, statement)).cast().expect("it is a query")
    };
    // SAFETY: the result is a list of `RawStmt`.
    let statements = unsafe { arena.wrap_list(pg_sys::raw_parser(source, sql.mode)) };
    object_access::handle_during(reject_function_calls, || statements.map(analyze).collect())
}

/// Parsing a constant that contains a domain runs the domain's constraints, which any role may have written.
fn reject_function_calls(access: pg_sys::ObjectAccessType::Type, _: Oid, _: Oid, _: i32) -> Result<()> {
    if access == pg_sys::ObjectAccessType::OAT_FUNCTION_EXECUTE {
        let code = pgrx::PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED;
        pgrx::ereport!(ERROR, code, "parsing a constant would run the constraint of a domain");
    }
    Ok(())
}

#[pg_guard]
unsafe extern "C-unwind" fn before_column_reference(
    parser: *mut ParseState,
    reference: *mut ColumnRef,
) -> *mut Node {
    // SAFETY: the parser passes valid pointers, and `parse` has set the state.
    unsafe {
        // The parser can call the hooks again, so no reference to the state is kept.
        let state = (*parser).p_ref_hook_state.cast::<HookState>();
        (*state).retype_namespace(parser);
        match markers::read_marker(reference) {
            Some(Marker::BeforeStar) => make_row(Vec::new()),
            Some(Marker::Field(selection)) => {
                let node = pg_sys::transformExpr(parser, selection, (*parser).p_expr_kind);
                (*state).retype_field(node);
                node
            }
            None if (*state).environment.prefers_variables() => (*state).resolve_reference(reference),
            None => null_mut(),
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn after_column_reference(
    parser: *mut ParseState,
    reference: *mut ColumnRef,
    column: *mut Node,
) -> *mut Node {
    // SAFETY: as above.
    unsafe {
        let state = &mut *(*parser).p_ref_hook_state.cast::<HookState>();
        if column.is_null() { state.resolve_reference(reference) } else { null_mut() }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_parameter_reference(
    parser: *mut ParseState,
    reference: *mut pg_sys::ParamRef,
) -> *mut Node {
    // SAFETY: as above.
    let (state, number) =
        unsafe { (&mut *(*parser).p_ref_hook_state.cast::<HookState>(), (*reference).number) };
    state.environment.resolve_variable(&[format!("${number}")]).map_or(null_mut(), make_parameter)
}

/// Returns the names in a reference, and whether `.*` follows them.
///
/// # Safety
/// `reference` must be valid.
unsafe fn read_reference(reference: *mut ColumnRef) -> (Vec<String>, bool) {
    // SAFETY: guaranteed by the caller. Each field is a `String`, except that the last can be an `A_Star`.
    unsafe {
        let (names, stars): (Vec<_>, Vec<_>) = Arena::new()
            .wrap_list((*reference).fields)
            .partition(|field| field.get_tag() == NodeTag::T_String);
        (
            names.iter().map(|name| decode_name((*name.as_ptr::<pg_sys::String>()).sval)).collect(),
            !stars.is_empty(),
        )
    }
}

fn make_parameter(Parameter { id, data_type, .. }: Parameter) -> *mut Node {
    // SAFETY: zero is valid for each field, and is `PARAM_EXTERN`. The lookup accepts any OID.
    unsafe {
        let mut node = PgBox::<pg_sys::Param>::alloc_node(NodeTag::T_Param);
        (node.paramid, node.paramtype, node.paramtypmod) = (id, data_type.oid, data_type.modifier);
        (node.paramcollid, node.location) = (pg_sys::get_typcollation(data_type.oid), -1);
        node.into_pg().cast()
    }
}

fn make_row(fields: Vec<(String, Parameter)>) -> *mut Node {
    // SAFETY: the node gets a name for each of its arguments.
    unsafe {
        let mut row = PgBox::<pg_sys::RowExpr>::alloc_node(NodeTag::T_RowExpr);
        (row.row_typeid, row.location) = (pg_sys::RECORDOID, -1);
        for (name, parameter) in fields {
            row.colnames = pg_sys::lappend(row.colnames, pg_sys::makeString(allocate_string(&name)).cast());
            row.args = pg_sys::lappend(row.args, make_parameter(parameter).cast());
        }
        row.into_pg().cast()
    }
}

impl HookState<'_> {
    /// Returns null unless `reference` names a variable.
    ///
    /// # Safety
    /// `reference` must be valid.
    unsafe fn resolve_reference(&mut self, reference: *mut ColumnRef) -> *mut Node {
        // SAFETY: guaranteed by the caller.
        let (parts, has_star) = unsafe { read_reference(reference) };
        match self.environment.resolve_variable(&parts) {
            Some(parameter) if has_star && !parameter.fields.is_empty() => make_row(parameter.fields),
            parameter => parameter.map_or(null_mut(), make_parameter),
        }
    }

    /// # Safety
    /// `node` must be an expression that the caller may change.
    unsafe fn retype_field(&self, node: *mut Node) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            if let Some(select) = Arena::new().wrap_non_null(node).cast::<pg_sys::FieldSelect>()
                && let Some(table) = select.arg().and_then(|row| Type::of_expression(row).find_relation())
                && let Some(data_type) = self.environment.find_column_type(table, select.fieldnum)
            {
                let select = &mut *node.cast::<pg_sys::FieldSelect>();
                (select.resulttype, select.resulttypmod) = (data_type.oid, data_type.modifier);
            }
        }
    }

    /// # Safety
    /// `parser` must be null or valid.
    unsafe fn retype_namespace(&mut self, parser: *mut ParseState) {
        // SAFETY: guaranteed by the caller. An item has a column for each name, and a column that has not been dropped
        // refers to the range table of the same level.
        unsafe {
            let Some(level) = parser.as_ref() else { return };
            for item in Arena::new().wrap_list(level.p_namespace).map(NodeRef::as_ptr) {
                if !self.retyped_items.insert(item) {
                    continue;
                }
                let item = *item;
                for number in 1..=(*item.p_names).colnames.as_ref().map_or(0, |names| names.length) {
                    let column = &mut *item.p_nscolumns.add(number as usize - 1);
                    let data_type = if number > (*item.p_rte).joinmergedcols {
                        self.find_new_type(level, column.p_varno as i32, column.p_varattno)
                    } else {
                        let is_widened = self.find_new_type(level, item.p_rtindex, number as i16).is_some();
                        is_widened.then(|| Type::from(column.p_vartype).widen())
                    };
                    if let Some(data_type) = data_type {
                        (column.p_vartype, column.p_vartypmod) = (data_type.oid, data_type.modifier);
                    }
                }
            }
            self.retype_namespace(level.parentParseState);
        }
    }

    /// Returns the new type of a column of the range table entry at `index`. For a column that `USING` merges, it is
    /// that of either input: the parser has merged them before it calls a hook.
    ///
    /// # Safety
    /// `level` must be valid.
    unsafe fn find_new_type(&self, level: &ParseState, index: i32, number: i16) -> Option<Type> {
        // SAFETY: guaranteed by the caller. The lists are parallel, and a join has a comparison for each merged column.
        unsafe {
            let arena = Arena::new();
            let entry = arena.wrap_list(level.p_rtable).get(index)?.cast::<RangeTblEntry>()?;
            if !(1..=entry.joinmergedcols).contains(&number.into()) {
                let (table, number) = entry.find_source_column(number)?;
                return self.environment.find_column_type(table, number);
            }
            let join = arena.wrap_list(level.p_joinexprs).get(index)?.cast::<pg_sys::JoinExpr>()?;
            let comparisons = arena.wrap_non_null(join.quals).split(pg_sys::BoolExprType::AND_EXPR);
            let mut inputs = comparisons.get(number as usize - 1)?.list_vars();
            inputs.find_map(|input| self.find_new_type(level, input.varno, input.varattno))
        }
    }
}

impl View<'_, RangeTblEntry> {
    /// Returns the relation and the attribute number that define a column: the entry's own, or those of a function's
    /// result.
    fn find_source_column(&self, mut number: i16) -> Option<(Oid, i16)> {
        if let RTEKind::RTE_RELATION | RTEKind::RTE_NAMEDTUPLESTORE = self.rtekind {
            return Some((self.relid, number));
        }
        for function in self.functions().filter_type::<pg_sys::RangeTblFunction>() {
            if number <= function.funccolcount as i16 {
                return Some((Type::of_expression(function.funcexpr()?).find_relation()?, number));
            }
            number -= function.funccolcount as i16;
        }
        None
    }
}

impl View<'_, pg_sys::RangeTblFunction> {
    /// Lists the types in the column definition list, if there is one.
    pub fn list_declared_types(&self) -> Vec<Type> {
        // SAFETY: it is null or a list of OIDs, which has `length` cells.
        let cells = unsafe {
            self.funccoltypes
                .as_ref()
                .map(|list| std::slice::from_raw_parts(list.elements, list.length as usize))
        };
        // SAFETY: as above.
        cells.into_iter().flatten().map(|cell| unsafe { cell.oid_value }.into()).collect()
    }
}

impl View<'_, pg_sys::TargetEntry> {
    pub fn get_name(&self) -> String {
        // SAFETY: the name is null or a C string.
        unsafe { self.resname.as_ref().map(|name| decode_name(name)).unwrap_or_default() }
    }
}

impl NodeRef<'_> {
    /// Returns the sequence that this statement names, if it is an `ALTER SEQUENCE`.
    pub fn find_altered_sequence(self) -> Option<Oid> {
        let (name, flags) =
            (self.cast::<pg_sys::AlterSeqStmt>()?.sequence, pg_sys::RVROption::RVR_MISSING_OK);
        // SAFETY: the statement has a name.
        Some(unsafe { pg_sys::RangeVarGetRelidExtended(name, pg_sys::NoLock as _, flags, None, null_mut()) })
    }
}
