// The partitioned tables, for queries only. drizzle-kit must not read this file: a custom migration creates them.
import { sql } from "drizzle-orm";
import { bigint, pgTable, text } from "drizzle-orm/pg-core";

export const events = pgTable("events", {
  id: bigint({ mode: "bigint" }).primaryKey().default(sql`snowflake_next()`),
  body: text(),
});
