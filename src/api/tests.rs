//! Tests that run inside a backend, under `cargo pgrx test`.

#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    use crate::model::layout::Layout;
    use crate::postgres::call::signature::{Signature, Sql, SqlType};

    fn assert_sql(condition: &str) {
        assert_eq!(Spi::get_one::<bool>(&format!("SELECT {condition}")), Ok(Some(true)), "{condition}");
    }

    #[pg_test]
    fn default_generates_increasing_primary_keys() {
        Spi::run("CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_next(1, 2), n int)").unwrap();
        Spi::run("INSERT INTO orders (n) SELECT generate_series(1, 20000)").unwrap();
        assert_sql(
            "array_agg(n ORDER BY id) = array_agg(n ORDER BY n) AND max(id) = snowflake_last() FROM orders",
        );
    }

    #[pg_test]
    fn id_contains_configured_node_and_current_time() {
        assert_sql(
            "(datacenter, machine) = (0, 7) AND created_at >= date_trunc('milliseconds', now())
             FROM snowflake_decode(snowflake_next())",
        );
    }

    #[pg_test]
    fn high_water_mark_exceeds_generated_id() {
        let id = Spi::get_one::<i64>("SELECT snowflake_next()").unwrap().unwrap();
        assert_sql(&format!(
            "to_timestamp(last_value / 1000.0) > snowflake_time({id}) FROM pgsnowflake.snowflake_mark"
        ));
    }

    /// A row of pg_proc, with its types by name.
    struct Declaration {
        arguments: Vec<String>,
        /// The `OUT` parameters, or else the one result.
        results: Vec<String>,
        is_window: bool,
        returns_set: bool,
    }

    fn matches_signature(signature: &Signature, declared: &Declaration) -> bool {
        let all_match = |shapes: &[SqlType], types: &[String]| {
            let is_match = |(shape, name): (&SqlType, &String)| match shape {
                SqlType::Value(names) => names.contains(&name.as_str()),
                _ => false,
            };
            shapes.len() == types.len() && shapes.iter().zip(types).all(is_match)
        };
        let mut arguments = signature.parameters.clone();
        let is_window = arguments.iter().any(|shape| matches!(shape, SqlType::Window));
        arguments.retain(|shape| matches!(shape, SqlType::Value(_)));
        if signature.has_optional_layout && declared.arguments.len() > arguments.len() {
            arguments.push(Layout::SQL);
        }
        let result_matches = match signature.result {
            SqlType::Row(columns) => all_match(columns, &declared.results),
            SqlType::Rows(columns) => all_match(columns, &declared.results) && declared.returns_set,
            value => all_match(&[value], &declared.results),
        };
        all_match(&arguments, &declared.arguments) && result_matches && is_window == declared.is_window
    }

    /// Returns the C functions in `schema` whose declarations do not match their Rust types, and the number checked.
    fn find_mismatches(schema: &str) -> (Vec<String>, usize) {
        let list_type_names = |types| {
            format!("ARRAY(SELECT (SELECT typname::text FROM pg_type WHERE oid = type) FROM {types})")
        };
        let arguments = list_type_names("unnest(proargtypes) AS type");
        let results = list_type_names(
            "unnest(proallargtypes || prorettype, proargmodes) AS parameter (type, mode)
             WHERE coalesce(mode IN ('o', 't'), (proargmodes && '{o,t}') IS NOT TRUE)",
        );
        let query = format!(
            "SELECT prosrc, {arguments}, {results}, prokind = 'w', proretset FROM pg_proc
             WHERE probin = 'pg_snowflake' AND prosrc !~ '_wrapper$'
                 AND pronamespace::regnamespace::text ~ '^({schema})$'"
        );
        Spi::connect(|client| {
            let rows = client.select(&query, None, &[]).unwrap();
            let count = rows.len();
            let mismatches = rows.filter_map(|row| {
                let symbol: String = row.get(1).unwrap()?;
                let (arguments, results) = (row.get(2).unwrap().unwrap(), row.get(3).unwrap().unwrap());
                let (is_window, returns_set) = (row.get(4).unwrap().unwrap(), row.get(5).unwrap().unwrap());
                let declared = Declaration { arguments, results, is_window, returns_set };
                (!matches_signature(&Signature::load(&symbol), &declared)).then_some(symbol)
            });
            (mismatches.collect(), count)
        })
    }

    #[pg_test]
    fn declarations_match_rust_types() {
        let (mismatches, count) = find_mismatches("public|pgsnowflake");
        assert!(mismatches.is_empty() && count > 70, "{mismatches:?} of {count}");
    }

    /// The library also serves databases that have not been updated.
    #[pg_test]
    fn declarations_of_release_0_1_0_match_rust_types() {
        Spi::run("CREATE SCHEMA earlier").unwrap();
        for statement in include_str!("../../sql/releases/pg_snowflake--0.1.0.sql").split(';') {
            if let Some((_, function)) = statement.split_once("CREATE FUNCTION ")
                && function.contains("MODULE_PATHNAME")
            {
                Spi::run(&format!(
                    "CREATE FUNCTION earlier.{}",
                    function.replace("MODULE_PATHNAME", "pg_snowflake")
                ))
                .unwrap();
            }
        }
        let (mismatches, count) = find_mismatches("earlier");
        assert!(mismatches.is_empty() && count > 50, "{mismatches:?} of {count}");
    }

    #[pg_test]
    fn incorrect_declarations_are_detected() {
        Spi::run("CREATE SCHEMA wrong").unwrap();
        let declarations = [
            "snowflake_time(integer) RETURNS timestamptz",
            "snowflake_time(bigint, text) RETURNS timestamptz",
            "snowflake_time(bigint) RETURNS timestamp",
            "snowflake_to_base62(bigint, snowflake_layout) RETURNS text",
            "snowflake_uuid_split(uuid, OUT bigint, OUT integer)",
            "snowflake_backdate(timestamptz, integer, integer) RETURNS bigint",
            "snowflake_named_layouts(OUT text, OUT snowflake_layout)",
        ];
        for (index, function) in declarations.iter().enumerate() {
            let (symbol, types) = function.split_once('(').unwrap();
            Spi::run(&format!(
                "CREATE FUNCTION wrong.f{index}({types} LANGUAGE c AS 'pg_snowflake', '{symbol}'"
            ))
            .unwrap();
        }
        assert_eq!(find_mismatches("wrong").0.len(), declarations.len());
    }

    #[pg_test(error = "machine 32 is out of range: it must be from 0 to 31")]
    fn machine_out_of_range_is_rejected() {
        Spi::run("SELECT snowflake_next(0, 32)").unwrap();
    }
}
