import { defineConfig } from "@prisma/orm-postgres/config";
import { definePrismaConfig } from "prisma/config";

// With an empty URL, the driver connects with the PG* environment variables.
export default definePrismaConfig({
  orm: defineConfig({ contract: "contract.prisma", output: "generated", db: { connection: "postgresql://" } }),
});
