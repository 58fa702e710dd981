// Connects with the PG* environment variables.
import { drizzle } from "drizzle-orm/postgres-js";
import postgres from "postgres";
import { parseJson } from "../json.ts";
import * as schema from "./schema.ts";

// 114 and 3802 are the OIDs of json and jsonb. Their arrays use the same parser.
const json = { to: 114, from: [114, 3802], serialize: JSON.stringify, parse: parseJson };
export const db = drizzle({ client: postgres({ types: { json } }), schema });
