// Connects with the PG* environment variables.
import { Kysely, PostgresDialect } from "kysely";
import pg from "pg";
import "../pg-json.ts";
import type { DB } from "./tables.d.ts";

export const db = new Kysely<DB>({ dialect: new PostgresDialect({ pool: new pg.Pool() }) });
