// Reads and writes JSON without rounding IDs.

const reviveInteger = (_key: string, value: unknown, { source = "" }: { source?: string } = {}): unknown =>
  /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? source : value;

/** Like `JSON.parse`, but returns an integer as a string if a number could round it. */
export const parseJson = (text: string): unknown => JSON.parse(text, reviveInteger);

/** Like `JSON.stringify`, but writes a `bigint` as a string. */
export const stringifyJson = (data: unknown): string =>
  JSON.stringify(data, (_key, value) => (typeof value === "bigint" ? String(value) : value));
