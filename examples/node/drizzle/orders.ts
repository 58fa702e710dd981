// node orders.ts node-postgres|postgres-js inserts orders, notes and an event, and prints them as JSON.
import { sql } from "drizzle-orm";
import type { PgDatabase, PgQueryResultHKT } from "drizzle-orm/pg-core";
import { stringifyJson } from "../json.ts";
import { events } from "./partitioned.ts";
import * as schema from "./schema.ts";

const driver = await (process.argv[2] === "postgres-js" ? import("./postgres-js.ts") : import("./node-postgres.ts"));
const db: PgDatabase<PgQueryResultHKT, typeof schema> = driver.db;
const { orders, notes } = schema;

const first = await db.insert(orders).values({ item: 0 }).returning();
const rest = await db.insert(orders).values(Array.from({ length: 999 }, (_, i) => ({ item: i + 1 }))).returning();
await db.insert(notes).values([...first, ...rest].map(({ id }) => ({ order_id: id })));

console.log(stringifyJson({
  event: (await db.insert(events).values({ body: "created" }).returning())[0],
  orders: await db.query.orders.findMany({ with: { notes: true }, orderBy: orders.id }),
  documents: await db.select({ document: sql`to_jsonb(${orders})` }).from(orders).orderBy(orders.id),
}));
await driver.db.$client.end();
