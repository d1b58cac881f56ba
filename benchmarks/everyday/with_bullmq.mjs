// Imported, this is the producer. Run with a number of slots, it is the worker. It has no models, only JSON.

import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { queue, stamp, work } from "../systems/with_bullmq.mjs";

const SELF = fileURLToPath(import.meta.url);
const DOCUMENTS = JSON.parse(readFileSync(process.env.BENCH_DOCUMENTS));
const DELAY_MS = 50; // DELAY, in inputs.py.

function fail(number, depth = 10) {
  if (!depth) throw new Error(`the payment service refused order ${number}`);
  fail(number, depth - 1);
}

if (process.argv[1] === SELF) {
  work(async ({ name, data, attemptsMade }) => {
    if (name === "retry" && !attemptsMade) fail(data);
    stamp();
    if (name === "failure") fail(data);
    return name === "document" ? data : 1;
  });
}

const LOADS = {
  noop: () => queue.add("noop", {}),
  "json 1": () => queue.add("document", DOCUMENTS[1]),
  "json 100": () => queue.add("document", DOCUMENTS[100]),
  failure: (number) => queue.add("failure", number),
  retry: (number) => queue.add("retry", number, { attempts: 2 }),
  delay: () => queue.add("noop", {}, { delay: DELAY_MS }),
};

export const worker = (slots) => [SELF, String(slots)];

export async function send(load, count) {
  for (let number = 0; number < count; number++) await LOADS[load](number);
}
