// Run by tests/stream/test_javascript.py, in a folder that has the manifests.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "../stream/client/js/src/client.js";

const [survey, telemetry] = ["survey", "telemetry"].map((name) => JSON.parse(readFileSync(`${name}.json`)));
const limited = (manifest, keys) => ({ ...manifest, limit: { ...manifest.limit, stated: true, ...keys } });
const unlimited = (manifest) => limited(manifest, { reports: null, settings: null });
const YES = { uses_blocker: true };
const SESSION = { rating: 3, latency_ms: 40, hour: 9, taps: 500 };
const HOUR = 3_600_000;

/** As the first release wrote it. */
function firstVersion(memoize) {
  const { limit, where, window, time, promise, ...manifest } = survey;
  const { missing, ...privatizer } = survey.privatizers.blocker_report;
  return { ...manifest, hushstream_manifest: 1, cohorts: memoize, privatizers: { blocker_report: { ...privatizer, memoize } } };
}

function store(saved = {}) {
  const items = new Map(Object.entries(saved).map(([part, value]) => [`hushstream.survey.${part}`, value]));
  return { items, getItem: async (key) => items.get(key), setItem: async (key, value) => items.set(key, value) };
}

async function collector(t, answer = () => [200]) {
  const [bodies, routes] = [[], []];
  const server = createServer(async (request, response) => {
    routes.push(request.url);
    if (request.method === "POST") bodies.push((await text(request)).split("\n"));
    const [status, body] = answer(bodies.length, request.url);
    response.writeHead(status).end(JSON.stringify(body ?? {}));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  const errors = [];
  return { bodies, routes, errors, options: { url: `http://127.0.0.1:${server.address().port}`, onError: (error) => errors.push(error.message) } };
}

function travel(t, milliseconds) {
  const now = Date.now() + milliseconds;
  t.mock.method(Date, "now", () => now);
}

test("a manifest of version 1 sends each event and claims no limit, but with memoize sends one ever", async () => {
  const made = (manifest, options, answers) => Promise.all(answers.map((uses_blocker) => new Client(manifest, options).envelope({ uses_blocker })));
  const plain = (await made(firstVersion(false), {}, [true, null, true])).map((line) => JSON.parse(line));
  assert.deepEqual(plain.map(({ reports, limit }) => [Object.keys(reports).length, limit]), [[1, undefined], [0, undefined], [1, undefined]]);
  const options = { storage: store(), budget: { epsilon: 2 } };
  await assert.rejects(made(firstVersion(true), options, [null]), /has no 'uses_blocker'/);
  assert.deepEqual((await made(firstVersion(true), options, [true, true, false])).map(Boolean), [true, false, false]);
  const ledger = JSON.stringify({ epsilons: [], paid: [], hushstream_budget: 1, sent: [], secret: "a".repeat(64), cohort: 3 });
  assert.deepEqual(await made(firstVersion(true), { storage: store({ ledger }) }, [true]), [null]);
});

test("a budget frees what has aged, and a damaged ledger frees nothing", async () => {
  const errors = [];
  const options = { budget: { epsilon: 1, seconds: 60 }, onError: (error) => errors.push(error.message) };
  const envelope = (age) => new Client(survey, { ...options, storage: store({ ledger: `{"hushstream_budget":1,"sent":[${age}]}` }) }).envelope(YES);
  assert.ok(await envelope(Date.now() / 1000 - 61));
  assert.equal(await envelope(Date.now() / 1000 + 999), null);
  assert.equal(await envelope('"soon"'), null);
  assert.match(errors.join(), /damaged/);
});

test("it refuses what would break its promise", async () => {
  assert.throws(() => new Client(survey), /give `storage`.*reports = "unlimited"/);
  assert.throws(() => new Client(unlimited(survey), { budget: { reports: 2 } }), /give `storage`/);
  assert.throws(() => new Client(telemetry, { expose: ["crashed"] }), /is sensitive/);
  assert.throws(() => new Client(survey, { storage: store(), budget: { epsilom: 1 } }), /a budget has/);
  assert.throws(() => new Client({ ...telemetry, hushstream_manifest: 3 }), /manifest/);
  await assert.rejects(new Client(unlimited(survey)).envelope({ uses_blocker: "CANARY" }), ({ stack }) => /yes or no/.test(stack) && !/CANARY/.test(stack));
});

test("a retry sends the same reports, even from a new client, and a refused one costs no other", async (t) => {
  const answers = [[503], [400, { error: "too old", line: 2 }], [200]];
  const { bodies, errors, options } = await collector(t, (count) => answers[count - 1]);
  const start = (storage) => new Client(unlimited(survey), { ...options, storage, flushSeconds: 60 });
  const storage = store();
  const first = start(storage);
  for (const answer of [true, false, true]) await first.report({ uses_blocker: answer });
  assert.equal(await first.close(), false);
  assert.equal(await start(storage).close(), true);
  const [a, b, c] = bodies[0];
  assert.deepEqual(bodies, [[a, b, c], [a, b, c], [a, c]]);
  assert.match(errors.join(), /too old/);
});

test("submit says what became of an event, and report whether it was taken", async (t) => {
  const answers = [[200], [400, { error: "too old", line: 1 }], [401, { error: "no token" }], [200]];
  const { bodies, errors, options } = await collector(t, (count) => answers[count - 1]);
  const where = { settings: "w", fields: [{ type: "field", name: "asked", kind: "yes_no", values: [1] }] };
  const client = new Client({ ...limited(survey, { reports: 3 }), where }, { ...options, storage: store() });
  const outcomes = [];
  for (const asked of [false, true, true, true, true]) outcomes.push(await client.submit({ ...YES, asked }));
  assert.deepEqual(outcomes, ["filtered", "counted", "failed", "waiting", "spent"]);
  assert.deepEqual([await client.report({ ...YES, asked: false }), await client.report({ ...YES, asked: true })], [true, false]);
  assert.equal(await client.close(), true);
  assert.deepEqual(bodies.slice(2), [bodies[2], bodies[2]]);
  assert.match(errors.join(), /too old.*kept.*no token/);
});

for (const [hours, sent, told] of [[6 * 24, 1, 0], [8 * 24, 0, 1]]) {
  test(`an envelope that could not be delivered, ${hours} hours later`, async (t) => {
    let status = 503;
    const { bodies, errors, options } = await collector(t, () => [status]);
    const storage = store();
    const client = new Client(survey, { ...options, storage });
    assert.equal(await client.submit(YES), "waiting");
    await client.close();
    [status, bodies.length] = [200, 0];
    travel(t, hours * HOUR);
    await new Client(survey, { ...options, storage }).close();
    assert.deepEqual([bodies.length, errors.length], [sent, told]);
  });
}

for (const hasFailed of [false, true]) {
  test(`one that was queued while the collector was up is sent the next day only if a request failed: ${hasFailed}`, async (t) => {
    const { bodies, errors, options } = await collector(t, (count) => [hasFailed && count === 2 ? 503 : 200]);
    const storage = store();
    const client = new Client(unlimited(survey), { ...options, storage });
    await client.submit(YES);
    await client.report(YES);
    let left = [...storage.items]; // As a page leaves it, that closes without hearing an answer.
    await client.close();
    if (hasFailed) left = [...storage.items];
    travel(t, 24 * HOUR);
    await new Client(unlimited(survey), { ...options, storage: store({ queue: left[0][1] }) }).close();
    assert.deepEqual([bodies.length, errors], [2 + hasFailed, []]);
  });
}

for (const part of ["ledger", "queue"]) {
  test(`storage that cannot take the ${part} sends nothing and spends nothing`, async (t) => {
    const { bodies, errors, options } = await collector(t);
    const storage = store();
    const full = { ...storage, setItem: (key, value) => (key.endsWith(part) ? Promise.reject(new Error("full")) : storage.setItem(key, value)) };
    const client = new Client(survey, { ...options, storage: full });
    assert.deepEqual([await client.report(YES), await client.submit(YES), await client.close(), bodies], [false, "failed", true, []]);
    assert.match(errors[0], /nothing was reported: full/);
    assert.equal(await new Client(survey, { ...options, storage }).submit(YES), "counted");
  });
}

test("it fetches a plan only for an envelope, and takes its centres, if they are allowed, and nothing else", async (t) => {
  const { settings } = telemetry.privatizers.taps_report;
  const plan = (centres) => ({ hushstream_plan: 1, privatizers: { taps_report: { settings, centres, flip: "0" } } });
  const { bodies, routes, options } = await collector(t, (_, route) => [200, route === "/plan" ? plan([12345]) : {}]);
  const client = new Client(limited(telemetry, { reports: 100 }), { ...options, storage: store() });
  await Promise.all(Array.from({ length: 100 }, () => client.report(SESSION)));
  assert.throws(() => client.follow(plan([0.5])), /no valid centres/);
  travel(t, HOUR / 2);
  assert.equal(await client.report(SESSION), false);
  await client.close();
  await sleep(20);
  assert.equal(routes.filter((route) => route === "/plan").length, 1);
  const reports = bodies.flat().map((line) => JSON.parse(line).reports.taps_report);
  assert.deepEqual(new Set(reports.map(({ centre, value }) => `${centre} ${value}`)), new Set(["12345 0", "12345 1"]));
});

test("at the end of a period, each of its events is as likely to be the one that is sent", async (t) => {
  const manifest = limited(survey, { send: "at_end", period: { seconds: 3600, offset: 0 } });
  manifest.privatizers = { report: { ...survey.privatizers.blocker_report, flip: "0" } };
  travel(t, 0);
  const clients = Array.from({ length: 1500 }, () => new Client(manifest, { storage: store() }));
  for (const client of clients) for (const uses_blocker of [false, true, false]) await client.envelope({ uses_blocker });
  travel(t, 2 * HOUR);
  let yes = 0;
  for (const client of clients) yes += JSON.parse(await client.due()).reports.report.value[0];
  assert.ok(Math.abs(yes - 500) < 5 * Math.sqrt((1500 * 2) / 9));
});
