import { defineConfig } from "drizzle-kit";

export default defineConfig({
  dialect: "postgresql",
  out: "migrations",
  // With an empty URL, the driver connects with the PG* environment variables.
  dbCredentials: { url: "postgresql://" },

  schema: "schema.ts",
  schemaFilter: ["public"],
  tablesFilter: ["!events", "!events_p[0-9]*"],
});
