// A migration operation that replaces the planned `createTable`, which cannot create a partitioned table.
import { rawSql } from "@prisma/orm-postgres/migration";

export const createEvents = rawSql({
  id: "table.events",
  label: "Create the partitioned table events",
  operationClass: "additive",
  target: { id: "postgres" },
  precheck: [],
  execute: [
    "CREATE TABLE events (id bigint PRIMARY KEY DEFAULT snowflake_next(), body text) PARTITION BY RANGE (id)",
    "CREATE SCHEMA partitions",
    "SELECT snowflake_partition('events', now(), now() + interval '3 months', '1 month', schema_name => 'partitions')",
  ].map((sql) => ({ description: sql, sql })),
  postcheck: [],
});
