// Inserts orders, notes and an event, and prints them as JSON. Connects with the PG* environment variables.
import postgres from "@prisma/orm-postgres/runtime";
import { contractFromJson } from "@prisma/orm-postgres/static";
import { parseJson, stringifyJson } from "../json.ts";
import type { Contract } from "./generated/contract.d.ts";
import contractJson from "./generated/contract.json" with { type: "json" };

await using db = postgres({ contract: contractFromJson<Contract>(contractJson), url: "postgresql://" });
const { Event, Note, Order } = db.orm.public;

const first = await Order.create({ item: 0 });
const rest = await Order.createAll(Array.from({ length: 999 }, (_, i) => ({ item: i + 1 })));
await Note.createAll([first, ...rest].map(({ id }) => ({ order_id: id })));

const query = db.raw.sql`SELECT to_jsonb(orders)::text AS document FROM orders ORDER BY id`;
const rows = await db.query(query.returnsRow({ document: "pg/text@1" }).build());
const documents = rows.map(({ document }) => ({ document: parseJson(document) }));

console.log(stringifyJson({
  event: await Event.create({ body: "created" }),
  orders: await Order.include("notes").orderBy((order) => order.id.asc()).all(),
  documents,
}));
