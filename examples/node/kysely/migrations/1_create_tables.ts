import { type Kysely, sql } from "kysely";

export async function up(db: Kysely<unknown>): Promise<void> {
  await sql`CREATE EXTENSION IF NOT EXISTS pg_snowflake`.execute(db);
  await db.schema.createTable("orders")
    .addColumn("id", "bigint", (column) => column.primaryKey().defaultTo(sql`snowflake_next()`))
    .addColumn("item", "integer", (column) => column.notNull())
    .execute();

  await db.schema.createTable("notes")
    .addColumn("id", "bigint", (column) => column.primaryKey().defaultTo(sql`snowflake_next('js53')`))
    .addColumn("order_id", "bigint", (column) => column.notNull().references("orders.id"))
    .execute();

  await db.schema.createTable("events")
    .addColumn("id", "bigint", (column) => column.primaryKey().defaultTo(sql`snowflake_next()`))
    .addColumn("body", "text")
    .modifyEnd(sql`PARTITION BY RANGE (id)`)
    .execute();
  await db.schema.createSchema("partitions").execute();
  await sql`
    SELECT snowflake_partition('events', now(), now() + interval '3 months', '1 month', schema_name => 'partitions')
  `.execute(db);
}
