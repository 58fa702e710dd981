-- Attaches to shared memory, which fails if the server has not been restarted since the library was replaced.
-- Connections that still have the old library would lack the new functions.
SELECT pg_catalog.count(*) FROM pgsnowflake.list_generators();
