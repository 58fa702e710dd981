// Generates IDs of the default layout in this process, on a leased node. Connects with the PG* environment variables.
// PGHOST and PGPORT can be comma-separated lists.
import console from "node:console";
import os from "node:os";
import process from "node:process";
import readline from "node:readline";
import { clearTimeout, setTimeout } from "node:timers";
import pg from "pg";

const EPOCH_MS = 1624698370256;

/** @type {(time: Date) => bigint} */
const sinceEpoch = (time) => BigInt(time.getTime() - EPOCH_MS);
/** @type {(a: bigint, b: bigint) => bigint} */
const max = (a, b) => (a > b ? a : b);
/** @type {(error: unknown, sqlstate: string) => boolean} */
const hasSqlstate = (error, sqlstate) => error instanceof pg.DatabaseError && error.code === sqlstate;

/** Connects to the first host that accepts writes. node-postgres itself takes only one host. */
async function connectToPrimary() {
  const [hosts, ports] = [process.env.PGHOST ?? "", process.env.PGPORT ?? ""].map((list) => list.split(","));
  const timeouts = { connectionTimeoutMillis: 3000, statement_timeout: 3000, query_timeout: 5000 };
  const failures = [];
  for (const [index, host] of hosts.entries()) {
    const client = new pg.Client({ host, port: Number(ports[index] ?? ports[0]) || 5432, ...timeouts });
    // A broken connection also fails the query.
    client.on("error", () => {});
    try {
      await client.connect();
      if ((await client.query("SHOW transaction_read_only")).rows[0].transaction_read_only === "off") return client;
      failures.push(`${host} is read-only`);
    } catch (error) {
      failures.push(`${host}: ${error}`);
    }
    await client.end();
  }
  throw new Error(`no host in PGHOST accepts writes: ${failures.join("; ")}`);
}

/**
 * Connects for each call, in order to follow a failover of the registry.
 * @param {string} sql
 * @param {unknown[]} values
 * @returns {Promise<{token: string, datacenter: number, machine: number, starts: Date, ends: Date}>}
 */
async function callRegistry(sql, values) {
  const client = await connectToPrimary();
  try {
    return (await client.query(sql, values)).rows[0];
  } catch (error) {
    // SQLSTATE 57014 is a timeout, as when a synchronous standby does not confirm the call. It is retried once.
    if (!hasSqlstate(error, "57014")) throw error;
    return (await client.query(sql, values)).rows[0];
  } finally {
    await client.end();
  }
}

/**
 * Each process or worker thread needs its own lease.
 * @param {string} pool
 * @param {number} seconds
 * @returns {Promise<{next: () => bigint, close: () => Promise<void>}>}
 */
export async function leaseIds(pool, seconds = 600) {
  // `counterValue` is the next ID's milliseconds since the epoch, shifted left by 12 bits, plus its sequence number.
  let [token, node, endMs, clockLagMs, counterValue, closed] = ["", 0n, 0n, 0, 0n, false];

  async function acquireLease() {
    const granted = await callRegistry("CALL snowflake_lease($1, $2, $3)", [pool, os.hostname(), `${seconds} s`]);
    if (granted.datacenter > 31 || granted.machine > 31) throw new RangeError("the default layout has no such node");
    [token, node, endMs] = [granted.token, BigInt(granted.datacenter << 5 | granted.machine), sinceEpoch(granted.ends)];
    clockLagMs = Math.max(0, granted.starts.getTime() - Date.now());
    // Starting at a later millisecond keeps IDs increasing when the node changes.
    counterValue = max((counterValue >> 12n) + 1n, sinceEpoch(granted.starts)) << 12n;
  }

  async function renewLease() {
    try {
      endMs = sinceEpoch((await callRegistry("CALL snowflake_renew($1, $2)", [token, `${seconds} s`])).ends);
    } catch (error) {
      if (!hasSqlstate(error, "55000")) throw error;
      await acquireLease();
    }
  }

  /** Waits for an eighth of the time that remains. The registry may grant less than `seconds`. */
  function scheduleRenewal() {
    const remainingMs = Number(endMs - sinceEpoch(new Date())) - clockLagMs;
    return setTimeout(() => {
      renewal = renewLease()
        .catch((error) => console.error(`could not renew the lease: ${error}`))
        .then(() => void (closed || (timer = scheduleRenewal())));
    }, remainingMs > 0 ? Math.max(remainingMs / 8, 100) : 1000).unref();
  }

  await acquireLease();
  let [renewal, timer] = [Promise.resolve(), scheduleRenewal()];

  return {
    next() {
      const value = max(counterValue, sinceEpoch(new Date()) << 12n);
      if (value >> 12n >= endMs || closed) throw new Error("the lease has expired");
      counterValue = value + 1n;
      return value >> 12n << 22n | node << 12n | value & 4095n;
    },
    async close() {
      closed = true;
      clearTimeout(timer);
      await renewal;
      const lastIdTime = new Date(EPOCH_MS + Number((counterValue - 1n) >> 12n));
      await callRegistry("CALL snowflake_release($1, $2)", [token, lastIdTime]);
    },
  };
}

// node holder.js POOL SECONDS reads a count from each line of standard input, and prints that many IDs.
if (import.meta.main) {
  const ids = await leaseIds(process.argv[2], Number(process.argv[3]));
  for await (const line of readline.createInterface({ input: process.stdin })) {
    try {
      console.log(Array.from({ length: Number(line) }, ids.next).join(" "));
    } catch (error) {
      console.log(error instanceof Error ? error.message : error);
    }
  }
  await ids.close();
}
