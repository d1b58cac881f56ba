// driver.py, for a system that runs on Node. A call's keyword arguments come last, as one object.

import { createInterface } from "node:readline";

console.log = console.error;
const system = await import(`./${process.argv[2]}/with_${process.argv[3]}.mjs`);
for await (const line of createInterface({ input: process.stdin })) {
  const [name, times, args, keywords] = JSON.parse(line);
  const took = [];
  let value;
  while (took.length < times) {
    const began = performance.now();
    value = await system[name](...args, keywords);
    took.push((performance.now() - began) / 1000);
  }
  process.stdout.write(`${JSON.stringify([took, value ?? null])}\n`);
}
process.exit(0);
