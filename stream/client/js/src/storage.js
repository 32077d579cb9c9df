// Where a person's ledger and queue are kept. Each store changes both together, or neither.

import { mergeLedgers, readLedger } from "./ledger.js";

/**
 * @typedef {object} Items Like `localStorage`. Its methods may be asynchronous.
 * @property {(key: string) => string | null | undefined | Promise<string | null | undefined>} getItem
 * @property {(key: string, value: string) => unknown} setItem
 */

/** @typedef {{ ledger?: string | null, queue?: string | null }} Saved Each as JSON. */

/** @typedef {<T>(change: (saved: Saved) => T) => Promise<T>} Store Lets `change` alter what is saved, and resolves once that will last. */

const PARTS = /** @type {const} */ (["ledger", "queue"]);
const MOVED = '{"hushstream_budget":2}'; // An earlier client refuses this ledger, where it would replace a missing one.

/**
 * Its transactions hold across tabs, where even a Web Lock lets each tab read an old copy of localStorage.
 * @param {string} name
 * @param {IDBTransactionDurability} durability
 * @returns {Store}
 */
export function databaseStore(name, durability) {
  /** @type {Promise<IDBDatabase> | undefined} */
  let opened;
  const forget = () => (opened = undefined);
  return async (change) => {
    try {
      const transaction = (await (opened ??= openDatabase(forget))).transaction("saved", "readwrite", { durability });
      return await changeRecord(transaction, name, change);
    } catch (error) {
      opened?.then((database) => database.close(), () => {});
      forget();
      throw error;
    }
  };
}

/**
 * @param {() => void} onClose
 * @returns {Promise<IDBDatabase>}
 */
function openDatabase(onClose) {
  return new Promise((resolve, reject) => {
    if (!globalThis.indexedDB) throw new Error("there is no IndexedDB, so the client needs `storage`");
    const request = indexedDB.open("hushstream", 1);
    request.onupgradeneeded = () => request.result.createObjectStore("saved");
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      request.result.onclose = request.result.onversionchange = () => (request.result.close(), onClose());
      resolve(request.result);
    };
  });
}

/**
 * @template T
 * @param {IDBTransaction} transaction
 * @param {string} name
 * @param {(saved: Saved) => T} change
 * @returns {Promise<T>}
 */
function changeRecord(transaction, name, change) {
  return new Promise((resolve, reject) => {
    const records = transaction.objectStore("saved");
    const request = records.get(name);
    transaction.onabort = () => reject(transaction.error);
    request.onsuccess = () => {
      try {
        const saved = { ...request.result };
        const clearEarlier = takeEarlier(name, saved);
        const result = change(saved);
        if (PARTS.some((part) => saved[part] !== request.result?.[part])) records.put(saved, name);
        transaction.oncomplete = () => (resolve(result), clearEarlier());
        transaction.commit?.(); // So that it lasts even if the page closes now.
      } catch (error) {
        reject(error);
      }
    };
  });
}

/**
 * Takes in what an earlier version of the client left in localStorage. Returns what clears it from there.
 * @param {string} name
 * @param {Saved} saved
 */
function takeEarlier(name, saved) {
  /** @type {(string | null)[]} */
  let items = [];
  try {
    items = PARTS.map((part) => localStorage.getItem(`${name}.${part}`));
  } catch {} // A browser may refuse it, and a worker has none.
  const [ledger, queue] = items;
  const hasLedger = ledger && ledger !== MOVED;
  if (hasLedger) saved.ledger = JSON.stringify(mergeLedgers(readLedger(saved.ledger), readLedger(ledger)));
  if (queue) saved.queue = JSON.stringify([...new Map([queue, saved.queue].flatMap(readQueue).map((own) => [own.line, own])).values()]);
  return () => {
    if (queue) localStorage.removeItem(`${name}.queue`);
    if (hasLedger) localStorage.setItem(`${name}.ledger`, MOVED);
  };
}

/** @type {WeakMap<Items, Promise<unknown>>} */
const TURNS = new WeakMap();

/**
 * The application's own storage. Changes take turns, across tabs too where there are Web Locks.
 * @param {string} name
 * @param {Items} items
 * @returns {Store}
 */
export function itemStore(name, items) {
  /** @type {Store} */
  async function changeItems(change) {
    const before = { ledger: await items.getItem(`${name}.ledger`), queue: await items.getItem(`${name}.queue`) };
    const saved = { ...before };
    const result = change(saved);
    const isSpent = saved.ledger !== before.ledger;
    if (isSpent) await items.setItem(`${name}.ledger`, String(saved.ledger));
    try {
      if (saved.queue !== before.queue) await items.setItem(`${name}.queue`, String(saved.queue));
    } catch (error) {
      // A write that failed may still have been made, and then the report will be sent.
      const isUnsent = (await items.getItem(`${name}.queue`)) === before.queue;
      if (isSpent && isUnsent) await items.setItem(`${name}.ledger`, before.ledger ?? JSON.stringify(readLedger(null)));
      throw error;
    }
    return result;
  }
  return (change) => {
    const locks = globalThis.navigator?.locks;
    const work = () => changeItems(change);
    const done = Promise.resolve(TURNS.get(items)).then(async () => await (locks ? locks.request(`${name}.ledger`, work) : work()));
    TURNS.set(items, done.catch(() => {}));
    return done;
  };
}

/** @returns {Store} */
export function memoryStore() {
  const saved = {};
  return async (change) => change(saved);
}

/**
 * @typedef {object} Queued An envelope that waits for the collector.
 * @property {string} line
 * @property {number} until When to give it up, in milliseconds.
 * @property {boolean} [expected] Whether it is taken to have arrived by then, unless a request is seen to fail.
 */

/**
 * @param {string | null | undefined} stored
 * @returns {Queued[]}
 */
export function readQueue(stored) {
  try {
    return JSON.parse(stored ?? "[]").filter((/** @type {Queued} */ own) => typeof own?.line === "string");
  } catch {
    return [];
  }
}
