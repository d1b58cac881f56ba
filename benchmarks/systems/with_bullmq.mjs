// Imported, this is the producer. Run with a number of slots, it is the worker.

import { openSync, writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";

const SELF = fileURLToPath(import.meta.url);
const NAME = "bench";
const NAP_MS = 10; // NAP, in __init__.py.
const BATCH = 1000;
const url = new URL(process.env.BENCH_URL);
const connection = { host: url.hostname, port: Number(url.port), db: Number(url.pathname.slice(1)) };
if (url.protocol === "rediss:") connection.tls = { rejectUnauthorized: false };
const stamps = openSync(process.env.BENCH_STAMPS, "a");
export let queue;
let flows, events;

export function stamp() {
  writeSync(stamps, Float64Array.of(performance.now() / 1000));
  return 1;
}

export function work(perform) {
  const running = new Worker(NAME, perform, { connection, concurrency: Number(process.argv[2]) });
  running.on("error", console.error);
  process.on("SIGTERM", () => running.close().then(() => process.exit(0)));
}

if (process.argv[1] === SELF) {
  work(async (job) => {
    if (job.name === "nap") await sleep(NAP_MS);
    return stamp();
  });
} else if (process.argv[1].endsWith("driver.mjs")) {
  queue = new Queue(NAME, { connection });
  flows = new FlowProducer({ connection });
  await Promise.all([queue.waitUntilReady(), flows.waitUntilReady()]);
}

// The reader of events is there only while results are waited for, so that a drain does not pay for it.
async function listen() {
  if (!events) {
    events = new QueueEvents(NAME, { connection, lastEventId: "0-0" });
    await events.waitUntilReady();
    queue.setMaxListeners(0);
    events.setMaxListeners(0);
  }
}

export async function worker(slots) {
  await events?.close();
  events = undefined;
  return [SELF, String(slots)];
}

export async function enqueue_awaited() {
  await queue.add("noop", {});
}

async function addMany(name, count) {
  for (let left = count; left > 0; left -= BATCH) {
    await queue.addBulk(Array.from({ length: Math.min(left, BATCH) }, () => ({ name, data: {} })));
  }
}

export const enqueue_many = (count) => addMany("noop", count);
export const enqueue_naps = (count) => addMany("nap", count);

export async function round_trip() {
  await listen();
  await (await queue.add("noop", {})).waitUntilFinished(events);
}

export async function workflows(count) {
  await listen();
  const step = (...children) => ({ name: "noop", queueName: NAME, data: {}, children });
  const lasts = await flows.addBulk(Array.from({ length: count }, () => step(step(step()))));
  await Promise.all(lasts.map(({ job }) => job.waitUntilFinished(events)));
}
