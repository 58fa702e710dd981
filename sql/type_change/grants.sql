-- A relation that is recreated gets exactly the grants that it had.

-- A role as GRANT spells it.
CREATE OR REPLACE FUNCTION pgsnowflake.format_role(role oid) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN role = 0 THEN 'PUBLIC' ELSE role::regrole::text END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_revoke_statements(relations regclass[], routines regprocedure[])
    RETURNS SETOF text STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT format('REVOKE ALL ON %s %s FROM %s', kind, name, pgsnowflake.format_role(grantee))
    FROM (
        SELECT 'TABLE', oid::regclass::text, relowner, relacl FROM pg_class WHERE oid = ANY (relations)
        UNION ALL
        SELECT 'ROUTINE', oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner))
        FROM pg_proc WHERE oid = ANY (routines)
    ) AS object (kind, name, owner, privileges), aclexplode(privileges)
    WHERE grantee <> owner
$$;

-- Revokes every grant to a role other than the owner. Users' saved dry runs call it by this name.
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_revoke_others(relations regclass[], routines regprocedure[]) RETURNS void
    RETURN pgsnowflake.execute_statements(ARRAY(SELECT pgsnowflake.list_revoke_statements(relations, routines)));

CREATE OR REPLACE FUNCTION pgsnowflake.can_set_role(role oid) RETURNS boolean
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_can_set_role';

-- A relation's grants, in their current order. A grant whose grantor the caller cannot SET ROLE to is the owner's.
CREATE OR REPLACE FUNCTION pgsnowflake.list_grant_statements(relation pg_catalog.pg_class) RETURNS SETOF text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Default privileges or an event trigger may have given the new relation grants that the old one did not have.
    RETURN NEXT format('SELECT pgsnowflake.snowflake_revoke_others(%L, NULL);', ARRAY[relation.oid::regclass]);
    RETURN NEXT format('REVOKE ALL ON %s FROM %s;', relation.oid::regclass, relation.relowner::regrole);
    RETURN QUERY
    SELECT CASE WHEN grantor <> relation.relowner AND pgsnowflake.can_set_role(grantor)
        THEN format('SET LOCAL ROLE %s; %s SET LOCAL ROLE %I;', grantor::regrole, statement, current_setting('role'))
        ELSE statement END
    FROM (
        SELECT grantor, attnum, min(ordinality) AS ordinal, format('GRANT %s ON %s TO %s%s;',
            string_agg(privilege_type || columns, ', ' ORDER BY privilege_type), relation.oid::regclass,
            pgsnowflake.format_role(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) AS statement
        FROM (
            SELECT 0, '', coalesce(relation.relacl,
                acldefault(CASE relation.relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relation.relowner))
            UNION ALL
            SELECT attnum, format(' (%I)', attname), attacl FROM pg_attribute WHERE attrelid = relation.oid
        ) AS granted (attnum, columns, acl), aclexplode(acl) WITH ORDINALITY
        GROUP BY attnum, grantor, grantee, is_grantable
    ) AS grants ORDER BY attnum, ordinal;
END
$$;
