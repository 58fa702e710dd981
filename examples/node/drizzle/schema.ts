// The tables that drizzle-kit manages.
import { relations, sql } from "drizzle-orm";
import { bigint, integer, pgTable } from "drizzle-orm/pg-core";

export const orders = pgTable("orders", {
  id: bigint({ mode: "bigint" }).primaryKey().default(sql`snowflake_next()`),
  item: integer().notNull(),
});

export const notes = pgTable("notes", {
  id: bigint({ mode: "number" }).primaryKey().default(sql`snowflake_next('js53'::snowflake_layout)`),
  order_id: bigint({ mode: "bigint" }).notNull().references(() => orders.id),
});

export const ordersRelations = relations(orders, ({ many }) => ({ notes: many(notes) }));
export const notesRelations = relations(notes, ({ one }) => ({
  order: one(orders, { fields: [notes.order_id], references: [orders.id] }),
}));
