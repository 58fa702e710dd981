// Round-trips IDs through JSON and looks up their rows. Connects with the PG* environment variables.
import console from "node:console";
import pg from "pg";

const client = new pg.Client();
await client.connect();
await client.query(`
  CREATE TEMP TABLE orders (
    id bigint PRIMARY KEY DEFAULT snowflake_next(),
    short_id bigint UNIQUE DEFAULT snowflake_next('js53'),
    item integer);
  INSERT INTO orders (item) SELECT generate_series(1, 1000)`);

/**
 * Counts the orders that a lookup by the key in their JSON returns.
 * @param {string} key an SQL expression for the key
 * @param {string} condition an SQL condition that finds the key $1
 * @returns {Promise<number>}
 */
async function countRoundTrips(key, condition) {
  const { rows } = await client.query(`SELECT json_build_object('key', ${key}, 'item', item) AS json FROM orders`);
  let matchCount = 0;
  for (const { json } of rows) {
    const lookup = await client.query(`SELECT item FROM orders WHERE ${condition}`, [json.key]);
    matchCount += Number(lookup.rows[0]?.item === json.item);
  }
  return matchCount;
}

console.log(JSON.stringify({
  text: await countRoundTrips("id::text", "id = $1"),
  base62: await countRoundTrips("snowflake_to_base62(id)", "id = snowflake_from_base62($1)"),
  js53: await countRoundTrips("short_id", "short_id = $1"),
  // Incorrect, for comparison: JSON.parse rounds a number above 2^53.
  number: await countRoundTrips("id", "id = $1"),
}));
await client.end();
