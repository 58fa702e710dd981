// Importing this module makes node-postgres parse json, jsonb and their arrays without rounding IDs.
import pg from "pg";
import { parseJson } from "./json.ts";

type TextArray = string | null | TextArray[];

const { builtins, getTypeParser, setTypeParser } = pg.types;
// `builtins` has no OIDs of array types.
const [TEXT_ARRAY, JSON_ARRAY, JSONB_ARRAY]: number[] = [1009, 199, 3807];
const parseTextArray: (text: string) => TextArray = getTypeParser(TEXT_ARRAY);
const parseElements = (value: TextArray): unknown =>
  Array.isArray(value) ? value.map(parseElements) : value === null ? null : parseJson(value);

for (const oid of [builtins.JSON, builtins.JSONB]) setTypeParser(oid, parseJson);
for (const oid of [JSON_ARRAY, JSONB_ARRAY]) setTypeParser(oid, (text) => parseElements(parseTextArray(text)));
