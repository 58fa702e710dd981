import { defineConfig } from "kysely-ctl";
import { db } from "./database.ts";

export default defineConfig({ kysely: db });
