// Connects with the PG* environment variables.
import { drizzle } from "drizzle-orm/node-postgres";
import "../pg-json.ts";
import * as schema from "./schema.ts";

export const db = drizzle({ connection: {}, schema });
