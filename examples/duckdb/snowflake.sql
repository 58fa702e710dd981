-- Decodes pg_snowflake's IDs in DuckDB. The layout is 'default' or 'js53'.

-- Returns NULL for a legacy key, which is at most max_legacy_key and contains no time.
CREATE OR REPLACE MACRO snowflake_decode_fields(id, epoch_ms, datacenter_bits, sequence_bits, max_legacy_key) AS CASE
    WHEN (id >> (datacenter_bits + 5 + sequence_bits)) >= (1::BIGINT << 41)
        THEN error('ID ' || id || ' is too large for the layout')
    WHEN id > max_legacy_key THEN {
        created_at: make_timestamptz(((id >> (datacenter_bits + 5 + sequence_bits)) + epoch_ms) * 1000),
        datacenter: ((id >> (5 + sequence_bits)) & ((1 << datacenter_bits) - 1))::INTEGER,
        machine: ((id >> sequence_bits) & 31)::INTEGER,
        sequence: (id & ((1 << sequence_bits) - 1))::INTEGER
    }
END;

-- The parameter's type rejects a DOUBLE, which has already lost an ID's low bits.
CREATE OR REPLACE MACRO snowflake_decode(id BIGINT, layout := 'default') AS CASE layout
    WHEN 'default' THEN snowflake_decode_fields(id, 1624698370256, 5, 12, 9007199254740991)
    WHEN 'js53' THEN snowflake_decode_fields(id, 1735689600000, 0, 7, 8847359999999)
    ELSE error('layout must be ''default'' or ''js53'', not ' || coalesce(layout, 'NULL'))
END;

CREATE OR REPLACE MACRO snowflake_time(id BIGINT, layout := 'default') AS snowflake_decode(id, layout).created_at;
