-- The registry's state. The invariant: a node's `ends` never falls below the time of an ID that was generated with that
-- node, and the node's next lease starts no earlier than `ends`.

-- A token is stored as its SHA-256, so the table contains no secret and any role may read or dump it.
CREATE TABLE pgsnowflake.snowflake_nodes (
    datacenter integer,
    machine integer,
    pool text COLLATE "C" NOT NULL,
    longest interval NOT NULL,
    holder text,
    token_hash bytea UNIQUE,
    starts timestamptz,
    ends timestamptz NOT NULL DEFAULT '-infinity',
    -- The end of the quarantine: until then, a lease that the registry has lost may cover this node.
    held_back timestamptz NOT NULL DEFAULT '-infinity',
    changed timestamptz NOT NULL DEFAULT '-infinity',
    -- A random sort key in the free list, set by a recovery. Nodes that have one are leased first.
    lot uuid,
    -- The end of the lease itself, if a recovery may since have moved `ends`.
    expires timestamptz,
    -- While this equals `pool`, the node is a server node: only servers lease it, for a duration that their age limits.
    server_pool text COLLATE "C",
    PRIMARY KEY (datacenter, machine)
);
CREATE INDEX snowflake_nodes_line ON pgsnowflake.snowflake_nodes (pool, lot, ends, datacenter, machine);
CREATE INDEX snowflake_nodes_changed ON pgsnowflake.snowflake_nodes (changed);
SELECT pg_catalog.pg_extension_config_dump('pgsnowflake.snowflake_nodes'::pg_catalog.regclass, '');
COMMENT ON TABLE pgsnowflake.snowflake_nodes IS 'the nodes that this database can lease, each with its latest lease';

CREATE VIEW pgsnowflake.snowflake_leases AS
    SELECT pool, datacenter, machine, holder, starts, CASE WHEN pg_catalog.isfinite(ends) THEN ends END AS ends,
        ends > pg_catalog.clock_timestamp() AS held, held_back > pg_catalog.clock_timestamp() AS held_back
    FROM pgsnowflake.snowflake_nodes;
COMMENT ON VIEW pgsnowflake.snowflake_leases IS 'one row for each node that this database can lease';
