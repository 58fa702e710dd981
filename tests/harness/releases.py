"""The versions of the extension, and a query that lists its SQL objects in order to compare versions."""

import re
import subprocess
import tomllib

from .manual import ROOT

LISTINGS_DIRECTORY = ROOT / "tests" / "releases"
CARGO_MANIFEST = tomllib.loads((ROOT / "Cargo.toml").read_text())
CURRENT_VERSION: str = CARGO_MANIFEST["package"]["version"]
# Oldest first.
EARLIER_RELEASES: list[str] = re.findall(r"(?m)^(\d\S*) \w+$", (LISTINGS_DIRECTORY / "commits").read_text())

# Bodies are hashed. Deparsed bodies are first stripped of qualifiers and whitespace, which vary by server version.
LIST_OBJECTS = r"""
    CREATE FUNCTION pg_temp.digest(text) RETURNS text RETURN left(md5(regexp_replace($1, '\w+\.|\s', '', 'g')), 8);
    SELECT concat_ws(' | ', pg_describe_object(classid, objid, 0), details) COLLATE "C" AS line
    FROM pg_depend LEFT JOIN LATERAL (
        SELECT concat_ws(' | ', pg_get_function_arguments(oid), pg_get_function_result(oid),
            concat(prokind, provolatile, proparallel, proisstrict, prosecdef), proconfig, proacl,
            nullif(prosupport, 0)::regproc, nullif(proleakproof, false), nullif(prorows, 0), procost,
            coalesce(pg_temp.digest(pg_get_function_sqlbody(oid)), left(md5(prosrc), 8)))
        FROM pg_proc WHERE (tableoid, oid) = (classid, objid)
        UNION ALL
        SELECT concat_ws(' | ', relowner::regrole, pg_temp.digest(pg_get_viewdef(oid)),
            (SELECT string_agg(concat(attname, ' ', atttypid::regtype, ' ', attnotnull), ', ' ORDER BY attnum)
             FROM pg_attribute WHERE attrelid = objid AND attnum > 0),
            (SELECT string_agg(pg_get_indexdef(indexrelid), ', ' ORDER BY indexrelid::regclass::text)
             FROM pg_index WHERE indrelid = objid),
            (SELECT string_agg(grantee::regrole || ' ' || privilege_type, ', ')
             FROM aclexplode(relacl) WHERE grantee <> relowner),
            (SELECT 'dumped' FROM pg_extension WHERE objid = ANY (extconfig)))
        FROM pg_class WHERE (tableoid, oid) = (classid, objid)
        UNION ALL
        SELECT concat_ws(' | ', typlen, typalign, pg_get_expr(typdefaultbin, 0))
        FROM pg_type WHERE (tableoid, oid) = (classid, objid)
        UNION ALL
        SELECT evttags::text FROM pg_event_trigger WHERE (tableoid, oid) = (classid, objid)
    ) AS described (details) ON true
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_snowflake')
        AND NOT EXISTS (SELECT FROM pg_depend AS part
                        WHERE (part.classid, part.objid, part.deptype) = (pg_depend.classid, pg_depend.objid, 'i'))
    ORDER BY line"""


def read_sql_file(path: str) -> str:
    """A file of `sql/`, as it is in the install script."""
    script = subprocess.check_output(ROOT / "scripts" / "generate-sql.sh", text=True)
    return script.split(f"-- sql/{path}\n")[1].split("\n-- sql/")[0].replace("MODULE_PATHNAME", "pg_snowflake")
