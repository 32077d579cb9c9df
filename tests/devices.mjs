// Runs many devices through one history on a fake clock, for tests/stream/test_device_audit.py.
// Prints each device's requests: all that the network sees of it.

import { json } from "node:stream/consumers";
import { setImmediate as settle } from "node:timers/promises";
import { Client } from "../stream/client/js/src/client.js";

const { manifest, options, plan, visits, devices } = await json(process.stdin);
const requests = Array.from({ length: devices }, () => []);
const timers = new Set();
let now = 0;

Date.now = () => now;
globalThis.clearTimeout = (timer) => timers.delete(timer);
globalThis.setTimeout = (run, delay) => {
  const timer = { run, at: now + delay };
  timers.add(timer);
  return timer;
};
globalThis.fetch = async (url, { signal, body, ...rest }) => {
  const [device, route] = url.split("/");
  requests[device].push({ at: now / 1000, route, rest, envelopes: body?.split("\n").map((line) => JSON.parse(line)) ?? [] });
  return { ok: true, status: 200, json: async () => plan };
};

async function advanceTo(seconds) {
  for (;;) {
    await settle();
    now = [...timers].reduce((soonest, { at }) => Math.min(soonest, at), 1000 * seconds);
    const due = [...timers].filter(({ at }) => at <= now);
    if (!due.length) return;
    for (const timer of due) timers.delete(timer) && timer.run();
  }
}

const stores = requests.map(() => new Map()).map((items) => ({ getItem: (key) => items.get(key), setItem: (key, value) => items.set(key, value) }));
for (const { start, events, end } of visits) {
  await advanceTo(start);
  const clients = stores.map((storage, device) => new Client(manifest, { ...options, storage, url: String(device) }));
  for (const [time, event] of events) {
    await advanceTo(time);
    await Promise.all(clients.map((client) => client.report(event)));
  }
  await advanceTo(end);
  timers.clear(); // The pages close.
}
console.log(JSON.stringify(requests));
