// Inserts orders, notes and an event, and prints them as JSON.
import { sql } from "kysely";
import { jsonArrayFrom } from "kysely/helpers/postgres";
import { db } from "./database.ts";

const items = Array.from({ length: 1000 }, (_, item) => ({ item }));
const created = await db.insertInto("orders").values(items).returning("id").execute();
await db.insertInto("notes").values(created.map(({ id }) => ({ order_id: id }))).execute();

const orders = db.selectFrom("orders").orderBy("id");
console.log(JSON.stringify({
  event: await db.insertInto("events").values({ body: "created" }).returningAll().executeTakeFirstOrThrow(),
  orders: await orders.selectAll().select(({ selectFrom }) =>
    jsonArrayFrom(selectFrom("notes").selectAll().whereRef("order_id", "=", "orders.id")).as("notes"),
  ).execute(),
  documents: await orders.select(sql`to_jsonb(orders)`.as("document")).execute(),
}));
await db.destroy();
