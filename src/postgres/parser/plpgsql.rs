//! Compiles a PL/pgSQL function as `CREATE FUNCTION` does, and converts the result to a [`Routine`].

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys::PLpgSQL_datum_type::*;
use pgrx::pg_sys::PLpgSQL_stmt_type::*;
use pgrx::pg_sys::{self, List, Oid, PLpgSQL_expr, PLpgSQL_function, PLpgSQL_nsitem, PLpgSQL_variable};

use super::routine::{Routine, Source, Sql, Step, Target, Variable};
use super::types::Type;
use crate::postgres::encoding::decode_name;
use crate::postgres::node::support::check_stack_depth;

/// PL/pgSQL's cache is keyed by a call's collation. No collation has this OID, so no call uses a function whose names
/// were resolved for the analysis.
const PRIVATE_CACHE_KEY: Oid = pg_sys::ProcedureRelationId;

/// `function` must be written in PL/pgSQL, or its source is reported as a syntax error.
pub fn compile(function: Oid) -> Routine {
    type Compile = unsafe extern "C-unwind" fn(pg_sys::FunctionCallInfo, bool) -> *mut PLpgSQL_function;
    // SAFETY: the call is set up as in `plpgsql_validator`, and the symbol has that type in each version. The result
    // is valid until the next call of this function, and only a statement that runs would look its collation up.
    unsafe {
        let mut info = pg_sys::FmgrInfo {
            fn_oid: function,
            fn_mcxt: pg_sys::CurrentMemoryContext,
            ..Default::default()
        };
        let mut trigger = pg_sys::TriggerData { type_: pg_sys::NodeTag::T_TriggerData, ..Default::default() };
        let mut call = pg_sys::FunctionCallInfoBaseData {
            flinfo: &mut info,
            fncollation: PRIVATE_CACHE_KEY,
            ..Default::default()
        };
        if pg_sys::get_func_rettype(function) == pg_sys::TRIGGEROID {
            call.context = (&raw mut trigger).cast();
        }
        let (library, symbol) = (c"$libdir/plpgsql".as_ptr(), c"plpgsql_compile".as_ptr());
        let address = pg_sys::load_external_function(library, symbol, true, null_mut());
        let compile = std::mem::transmute::<*mut c_void, Compile>(address);
        let function = &mut *pg_sys::ffi::pg_guard_ffi_boundary(|| compile(&mut call, true));
        // The cache does not notice that a variable's type has changed. This makes it replace the entry next time.
        #[cfg(before_pg18)]
        let version = &mut function.fn_xmin;
        #[cfg(not(before_pg18))]
        let version = &mut function.cfunc.fn_xmin;
        *version = pg_sys::InvalidTransactionId;

        let routine = Routine {
            variables: (0..function.ndatums)
                .map(|index| convert_variable(get_datum(function, index)))
                .collect(),
            prefers_variables: function.resolve_option
                == pg_sys::PLpgSQL_resolve_option::PLPGSQL_RESOLVE_VARIABLE,
            ..Default::default()
        };
        let mut converter = Converter {
            function,
            routine,
            scopes: HashMap::new(),
            line: 0,
            is_in_branch: false,
            may_have_exited: false,
        };
        converter.add_statement(function.action.cast());
        converter.routine
    }
}

/// # Safety
/// `index` must be that of one of the function's datums, and that datum must be a `T`.
unsafe fn get_datum<T>(function: &PLpgSQL_function, index: i32) -> *mut T {
    // SAFETY: guaranteed by the caller.
    unsafe { (*function.datums.add(index as usize)).cast() }
}

/// # Safety
/// `list` must be null or a list of pointers to `T`.
unsafe fn iterate_list<T>(list: *mut List) -> impl Iterator<Item = *mut T> {
    // SAFETY: guaranteed by the caller, and a list has `length` cells.
    unsafe {
        (0..list.as_ref().map_or(0, |it| it.length as usize))
            .map(move |it| (*(*list).elements.add(it)).ptr_value.cast())
    }
}

/// # Safety
/// `datum` must be valid.
unsafe fn convert_variable(datum: *mut pg_sys::PLpgSQL_datum) -> Variable {
    // SAFETY: `dtype` identifies the struct, and a row has `nfields` variables.
    unsafe {
        let declare = |data_type| Variable::Declared {
            name: decode_name((*datum.cast::<PLpgSQL_variable>()).refname),
            data_type,
        };
        match (*datum).dtype {
            PLPGSQL_DTYPE_REC => declare((*datum.cast::<pg_sys::PLpgSQL_rec>()).rectypeid.into()),
            PLPGSQL_DTYPE_ROW => {
                let row = *datum.cast::<pg_sys::PLpgSQL_row>();
                Variable::List(
                    (0..row.nfields as usize).map(|index| *row.varnos.add(index) as usize).collect(),
                )
            }
            PLPGSQL_DTYPE_RECFIELD => {
                let field = &*datum.cast::<pg_sys::PLpgSQL_recfield>();
                Variable::Field { record: field.recparentno as usize, name: decode_name(field.fieldname) }
            }
            _ => {
                let data_type = *(*datum.cast::<pg_sys::PLpgSQL_var>()).datatype;
                declare(Type { oid: data_type.typoid, modifier: data_type.atttypmod })
            }
        }
    }
}

/// Each of its methods requires that its pointers are null or belong to `function`.
struct Converter<'function> {
    function: &'function PLpgSQL_function,
    routine: Routine,
    /// The index in `routine.names` of each item that has been converted.
    scopes: HashMap<*mut PLpgSQL_nsitem, Option<usize>>,
    line: i32,
    is_in_branch: bool,
    may_have_exited: bool,
}

impl Converter<'_> {
    unsafe fn convert_scope(&mut self, pointer: *mut PLpgSQL_nsitem) -> Option<usize> {
        check_stack_depth();
        // SAFETY: see the struct. An item's name is a C string.
        unsafe {
            let item = pointer.as_ref()?;
            if !self.scopes.contains_key(&pointer) {
                let is_variable = item.itemtype != pg_sys::PLpgSQL_nsitem_type::PLPGSQL_NSTYPE_LABEL;
                let (name, next) =
                    (decode_name((&raw const (*pointer).name).cast()), self.convert_scope(item.prev));
                let scope = self.routine.add_name(name, is_variable.then_some(item.itemno as usize), next);
                self.scopes.insert(pointer, scope);
            }
        }
        self.scopes[&pointer]
    }

    unsafe fn convert_sql(&mut self, expression: *mut PLpgSQL_expr) -> Option<Sql> {
        // SAFETY: see the struct.
        unsafe {
            let PLpgSQL_expr { query, parseMode: mode, ns, .. } = *expression.as_ref()?;
            Some(Sql { text: decode_name(query), mode, scope: self.convert_scope(ns) })
        }
    }

    fn add_step(&mut self, source: Option<Source>, is_row: bool, target: Target) {
        let (line, is_conditional) = (self.line, self.is_in_branch || self.may_have_exited);
        self.routine.steps.extend(source.map(|source| Step { line, is_conditional, source, is_row, target }));
    }

    unsafe fn add_expression(&mut self, expression: *mut PLpgSQL_expr, target: Target) {
        // SAFETY: see the struct.
        let source = unsafe { self.convert_sql(expression) }.map(Source::Static);
        self.add_step(source, false, target);
    }

    unsafe fn add_query(&mut self, query: *mut PLpgSQL_expr, target: Target) {
        // SAFETY: see the struct.
        let source = unsafe { self.convert_sql(query) }.map(Source::Static);
        self.add_step(source, true, target);
    }

    unsafe fn add_dynamic_query(&mut self, text: *mut PLpgSQL_expr, parameters: *mut List, target: Target) {
        // SAFETY: see the struct.
        let source = unsafe {
            let parameters = iterate_list(parameters).filter_map(|it| self.convert_sql(it)).collect();
            self.convert_sql(text).map(|text| Source::Dynamic(text, parameters))
        };
        self.add_step(source, true, target);
    }

    /// A cursor's variable stands for the rows of its query.
    unsafe fn add_bound_cursor(&mut self, cursor: i32, arguments: *mut PLpgSQL_expr) {
        // SAFETY: see the struct. A cursor is a scalar variable, which has a row for its arguments if it has any.
        unsafe {
            let variable = &*get_datum::<pg_sys::PLpgSQL_var>(self.function, cursor);
            self.add_query(arguments, Target::Variable(variable.cursor_explicit_argrow as usize));
            self.add_query(variable.cursor_explicit_expr, Target::Variable(cursor as usize));
        }
    }

    unsafe fn add_return(&mut self, expression: *mut PLpgSQL_expr, variable: i32) {
        // Without an operand, it returns the output parameters.
        if variable >= 0 && variable != self.function.out_param_varno {
            self.add_step(Some(Source::Variable(variable as usize)), false, Target::Result);
        }
        // SAFETY: see the struct.
        unsafe { self.add_expression(expression, Target::Result) }
    }

    unsafe fn add_statements(&mut self, statements: *mut List, is_branch: bool) {
        let was_in_branch = self.is_in_branch;
        self.is_in_branch |= is_branch;
        // SAFETY: see the struct.
        unsafe { iterate_list(statements).for_each(|statement| self.add_statement(statement)) };
        self.is_in_branch = was_in_branch;
    }

    unsafe fn add_statement(&mut self, statement: *mut pg_sys::PLpgSQL_stmt) {
        check_stack_depth();
        // SAFETY: see the struct. `cmd_type` identifies a statement's struct, and plpgsql.h documents each list.
        unsafe {
            let to_target = |variable: *mut PLpgSQL_variable| {
                variable.as_ref().map_or(Target::None, |variable| Target::Variable(variable.dno as usize))
            };
            macro_rules! match_statement {
                ($it:ident; $($tag:ident: $type:ident => $action:expr,)*) => {
                    match (*statement).cmd_type {
                        $($tag => {
                            let $it = *statement.cast::<pg_sys::$type>();
                            $action
                        })*
                        _ => {}
                    }
                };
            }
            self.line = (*statement).lineno;
            match_statement! { it;
                PLPGSQL_STMT_BLOCK: PLpgSQL_stmt_block => {
                    for index in (0..it.n_initvars as usize).map(|index| *it.initvarnos.add(index)) {
                        let variable = get_datum::<PLpgSQL_variable>(self.function, index);
                        self.line = (*variable).lineno;
                        self.add_expression((*variable).default_val, to_target(variable));
                    }
                    self.add_statements(it.body, !it.exceptions.is_null());
                    let handlers = it.exceptions.as_ref().map_or(null_mut(), |it| it.exc_list);
                    for handler in iterate_list::<pg_sys::PLpgSQL_exception>(handlers) {
                        self.add_statements((*handler).action, true);
                    }
                },
                PLPGSQL_STMT_ASSIGN: PLpgSQL_stmt_assign => {
                    self.add_expression(it.expr, Target::Variable(it.varno as usize))
                },
                PLPGSQL_STMT_IF: PLpgSQL_stmt_if => {
                    self.add_expression(it.cond, Target::None);
                    self.add_statements(it.then_body, true);
                    for branch in iterate_list::<pg_sys::PLpgSQL_if_elsif>(it.elsif_list) {
                        self.add_branch((*branch).lineno, (*branch).cond, (*branch).stmts);
                    }
                    self.add_statements(it.else_body, true);
                },
                PLPGSQL_STMT_CASE: PLpgSQL_stmt_case => {
                    if !it.t_expr.is_null()
                        && let Variable::Declared { data_type, .. } = &mut self.routine.variables[it.t_varno as usize]
                    {
                        *data_type = pg_sys::ANYELEMENTOID.into();
                    }
                    self.add_expression(it.t_expr, Target::Variable(it.t_varno as usize));
                    for branch in iterate_list::<pg_sys::PLpgSQL_case_when>(it.case_when_list) {
                        self.add_branch((*branch).lineno, (*branch).expr, (*branch).stmts);
                    }
                    self.add_statements(it.else_stmts, true);
                },
                PLPGSQL_STMT_LOOP: PLpgSQL_stmt_loop => self.add_statements(it.body, true),
                PLPGSQL_STMT_WHILE: PLpgSQL_stmt_while => self.add_branch(it.lineno, it.cond, it.body),
                PLPGSQL_STMT_FORI: PLpgSQL_stmt_fori => {
                    for bound in [it.step, it.lower, it.upper] {
                        self.add_expression(bound, to_target(it.var.cast()));
                    }
                    self.add_statements(it.body, true);
                },
                PLPGSQL_STMT_FORS: PLpgSQL_stmt_fors => {
                    self.add_query(it.query, to_target(it.var));
                    self.add_statements(it.body, true);
                },
                PLPGSQL_STMT_FORC: PLpgSQL_stmt_forc => {
                    self.add_bound_cursor(it.curvar, it.argquery);
                    self.add_step(Some(Source::Variable(it.curvar as usize)), true, to_target(it.var));
                    self.add_statements(it.body, true);
                },
                PLPGSQL_STMT_DYNFORS: PLpgSQL_stmt_dynfors => {
                    self.add_dynamic_query(it.query, it.params, to_target(it.var));
                    self.add_statements(it.body, true);
                },
                PLPGSQL_STMT_FOREACH_A: PLpgSQL_stmt_foreach_a => {
                    self.add_expression(it.expr, Target::Variable(it.varno as usize));
                    self.add_statements(it.body, true);
                },
                PLPGSQL_STMT_EXIT: PLpgSQL_stmt_exit => {
                    self.add_expression(it.cond, Target::None);
                    self.may_have_exited |= !it.label.is_null();
                },
                PLPGSQL_STMT_RETURN: PLpgSQL_stmt_return => {
                    self.add_return(it.expr, it.retvarno);
                    self.may_have_exited = true;
                },
                PLPGSQL_STMT_RETURN_NEXT: PLpgSQL_stmt_return_next => self.add_return(it.expr, it.retvarno),
                PLPGSQL_STMT_RETURN_QUERY: PLpgSQL_stmt_return_query => {
                    self.add_query(it.query, Target::Result);
                    self.add_dynamic_query(it.dynquery, it.params, Target::Result);
                },
                PLPGSQL_STMT_RAISE: PLpgSQL_stmt_raise => {
                    let options = iterate_list::<pg_sys::PLpgSQL_raise_option>(it.options).map(|it| (*it).expr);
                    iterate_list(it.params).chain(options).for_each(|it| self.add_expression(it, Target::None));
                },
                PLPGSQL_STMT_ASSERT: PLpgSQL_stmt_assert => self.add_expression(it.cond, Target::None),
                PLPGSQL_STMT_EXECSQL: PLpgSQL_stmt_execsql => self.add_query(it.sqlstmt, to_target(it.target)),
                PLPGSQL_STMT_DYNEXECUTE: PLpgSQL_stmt_dynexecute => {
                    self.add_dynamic_query(it.query, it.params, to_target(it.target))
                },
                PLPGSQL_STMT_OPEN: PLpgSQL_stmt_open => {
                    self.add_bound_cursor(it.curvar, it.argquery);
                    self.add_query(it.query, Target::Variable(it.curvar as usize));
                    self.add_dynamic_query(it.dynquery, it.params, Target::Variable(it.curvar as usize));
                },
                PLPGSQL_STMT_FETCH: PLpgSQL_stmt_fetch => {
                    self.add_step(Some(Source::Variable(it.curvar as usize)), true, to_target(it.target))
                },
                PLPGSQL_STMT_PERFORM: PLpgSQL_stmt_perform => self.add_query(it.expr, Target::None),
                PLPGSQL_STMT_CALL: PLpgSQL_stmt_call => self.add_query(it.expr, Target::None),
            }
        }
    }

    unsafe fn add_branch(&mut self, line: i32, condition: *mut PLpgSQL_expr, body: *mut List) {
        let was_in_branch = std::mem::replace(&mut self.is_in_branch, true);
        self.line = line;
        // SAFETY: see the struct.
        unsafe {
            self.add_expression(condition, Target::None);
            self.add_statements(body, true);
        }
        self.is_in_branch = was_in_branch;
    }
}
