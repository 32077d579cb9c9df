// Runs one person's history through the JavaScript client, for tests/two_clients.py.

import { json } from "node:stream/consumers";
import { Client } from "../stream/client/js/src/client.js";

const { manifest, options, ledger, steps } = await json(process.stdin);
const key = `hushstream.${manifest.pipeline}.ledger`;
const items = new Map(ledger ? [[key, JSON.stringify(ledger)]] : []);
const storage = { getItem: (name) => items.get(name), setItem: (name, value) => items.set(name, value) };
const made = [];
for (const [time, event] of steps) {
  Date.now = () => 1000 * time;
  try {
    const client = new Client(manifest, { ...options, storage });
    made.push(JSON.parse(await (event ? client.envelope(event) : client.due())));
  } catch (error) {
    made.push(error.message);
  }
}
console.log(JSON.stringify({ made, ledger: JSON.parse(items.get(key) ?? "{}") }));
