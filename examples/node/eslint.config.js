import js from "@eslint/js";
import ts from "typescript-eslint";

// typescript-eslint requires the TypeScript 6 API, so package.json installs that as "typescript". `tsc` is
// TypeScript 7, installed as "@typescript/native".
export default [{ ignores: ["prisma/generated"] }, js.configs.recommended, ...ts.configs.recommended];
