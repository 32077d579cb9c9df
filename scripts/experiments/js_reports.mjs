// Reads requests as JSON Lines, and prints the reports that the JavaScript client makes for each.
// A request has a `privatizer`, an `event`, `centres`, and either fixed `words` or a `count`.

import { createInterface } from "node:readline";
import { privatize } from "../../stream/client/js/src/privatizer.js";
import { Words } from "../../stream/client/js/src/words.js";

for await (const line of createInterface({ input: process.stdin })) {
  const { privatizer, event, centres, words, count = 1 } = JSON.parse(line);
  const source = words ? new Words(() => BigInt(words.shift())) : Words.secure();
  const reports = Array.from({ length: count }, () => privatize(privatizer, event, { words: source, centres }));
  if (words?.length) throw new Error("some words were not drawn");
  console.log(JSON.stringify(reports));
}
