//! Reads a column's layout from the catalog, for the planner and for every DDL operation.
//!
//! The default is the record of the layout, because dumps, `LIKE`, partitions and schema tools all preserve it. No
//! user table is locked, and no user function runs.

use std::rc::Rc;

use pgrx::pg_sys::Oid;

use super::Column;
use crate::model::layout::Layout;
use crate::planner::functions::{self, Function};
use crate::postgres::catalog::schema_cache::SchemaCache;
use crate::postgres::node::{NodeRef, table};

/// A default that calls `snowflake_next`. Each field is `None` unless it is a constant.
#[derive(Clone, Copy)]
pub struct GeneratorCall {
    pub layout: Option<Layout>,
    pub datacenter: Option<i32>,
    pub machine: Option<i32>,
}

impl GeneratorCall {
    fn parse_default(default: NodeRef) -> Option<Self> {
        let call =
            Some(default.strip_casts()).filter(|&it| Function::from_call(it) == Some(Function::Generator))?;
        // The parameters are `([datacenter, machine] [, layout])`.
        let arguments = call.list_arguments();
        let (node, layout) = arguments.split_at(arguments.len() / 2 * 2);
        let [datacenter, machine] = [0, 1].map(|index| Some(node.get(index)?.read_integer()? as i32));
        Some(Self { layout: functions::read_constant_layout(layout.first().copied()), datacenter, machine })
    }
}

#[derive(Clone)]
pub struct LayoutSource {
    pub layout: Option<Layout>,
    /// The parents and referenced tables that were searched for it.
    pub other_tables: Rc<[Oid]>,
}

impl Column {
    /// The layout of the column's default, of its parent table's column, or of the key that it references.
    pub fn find_layout(self) -> Option<Layout> {
        self.find_layout_source().layout
    }

    pub fn find_layout_source(self) -> LayoutSource {
        static CACHE: SchemaCache<(u32, i16), LayoutSource> = SchemaCache::new();
        CACHE.get_or_compute((self.table.to_u32(), self.number), || {
            let mut visited = Vec::new();
            let layout = self.search_layout(&mut visited);
            LayoutSource { layout, other_tables: visited[1..].iter().map(|column| column.table).collect() }
        })
    }

    fn search_layout(self, visited: &mut Vec<Self>) -> Option<Layout> {
        // Foreign keys can form a cycle.
        if visited.contains(&self) {
            return None;
        }
        visited.push(self);
        let mut search = |columns: Vec<Self>| columns.into_iter().find_map(|it| it.search_layout(visited));
        // A row that is routed to a partition gets the default of the table that the statement names.
        if table::is_partition(self.table)
            && let Some(layout) = search(self.list_parents())
        {
            return Some(layout);
        }
        match self.find_generator_call() {
            Some(call) => call.layout,
            None => search(self.list_parents()).or_else(|| search(self.list_referenced_keys())),
        }
    }

    /// Reads the column's default, or else its domain's.
    pub fn find_generator_call(self) -> Option<GeneratorCall> {
        table::inspect_default(self.table, self.number, GeneratorCall::parse_default)
    }

    pub fn list_parents(self) -> Vec<Self> {
        table::list_parents(self.table).into_iter().filter_map(|parent| self.find_in(parent)).collect()
    }

    fn list_referenced_keys(self) -> Vec<Self> {
        let keys = table::list_referenced_columns(self.table, self.number);
        keys.into_iter().map(|(table, number)| Self { table, number }).collect()
    }
}
