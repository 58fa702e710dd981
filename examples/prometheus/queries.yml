# Custom queries for postgres_exporter. It cannot parse an interval, so each is converted to seconds.
# It exports a null as NaN.

pg_snowflake:
  query: |
    SELECT current_database() AS datname,
        can_draw::integer AS can_draw,
        extract(epoch FROM id_lead)::float8 AS id_lead_seconds,
        extract(epoch FROM mark_lead)::float8 AS mark_lead_seconds,
        extract(epoch FROM lease_left)::float8 AS lease_left_seconds,
        (lease_problem IS NOT NULL)::integer AS lease_problem,
        (SELECT count(*) FROM pgsnowflake.snowflake_adoptions WHERE phase = 'abandoned') AS abandoned_adoptions
    FROM snowflake_health()
  metrics:
    - datname: {usage: LABEL, description: Database name}
    - can_draw: {usage: GAUGE, description: "1 if generating an ID would succeed; on a standby, after promotion"}
    - id_lead_seconds: {usage: GAUGE, description: How far the IDs are ahead of the clock}
    - mark_lead_seconds: {usage: GAUGE, description: How far the high-water mark is ahead of the clock}
    - lease_left_seconds: {usage: GAUGE, description: How long the lease can still be used; NaN without one}
    - lease_problem: {usage: GAUGE, description: 1 if the lease cannot be renewed or its pool is nearly empty}
    - abandoned_adoptions: {usage: GAUGE, description: Number of interrupted concurrent adoptions}

pg_snowflake_column:
  query: |
    SELECT current_database() AS datname, table_name::text, column_name::text, used_fraction::float8,
        (used_fraction IS NULL)::integer AS unreadable
    FROM snowflake_list_columns() WHERE limited_by IS NOT NULL
  metrics:
    - datname: {usage: LABEL, description: Database name}
    - table_name: {usage: LABEL, description: Table name}
    - column_name: {usage: LABEL, description: Column name}
    - used_fraction: {usage: GAUGE, description: How much of the column's narrowest limit is used}
    - unreadable: {usage: GAUGE, description: 1 if the column's sequence could not be read}

pg_snowflake_partitions:
  # Before PostgreSQL 17, subtracting from an infinite timestamp is an error, so this subtracts numbers.
  query: |
    SELECT current_database() AS datname, table_name::text, column_name::text,
        (extract(epoch FROM partitioned_until) - extract(epoch FROM now()))::float8 AS left_seconds
    FROM snowflake_list_columns() WHERE partitioned_until IS NOT NULL
  metrics:
    - datname: {usage: LABEL, description: Database name}
    - table_name: {usage: LABEL, description: Table name}
    - column_name: {usage: LABEL, description: Column name}
    - left_seconds: {usage: GAUGE, description: How long new IDs still have a partition other than a default one}
