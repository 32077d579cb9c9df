// Checks a manifest, and gives one of version 1 the keys of today's.

import { isKnownSource } from "./encoders.js";
import { MECHANISMS } from "./mechanisms.js";

/**
 * @typedef {object} Limit What one person may send.
 * @property {string | null} settings The fingerprint that an envelope made under it carries.
 * @property {boolean} stated Whether the pipeline file states it.
 * @property {number | null} reports
 * @property {import("./periods.js").Periods | null} period
 * @property {string} send
 * @property {Record<string, string>} summarise
 */

/**
 * @typedef {object} Manifest What `hushstream check PIPELINE --json` prints.
 * @property {number} hushstream_manifest
 * @property {string} pipeline
 * @property {number} epsilon_per_event
 * @property {string[]} sensitive
 * @property {string[]} exposed
 * @property {import("./values.js").Field[]} exposed_fields
 * @property {string[]} group_by
 * @property {boolean} cohorts
 * @property {Limit} limit
 * @property {{ settings: string, fields: (import("./values.js").Field & { values: number[] })[] } | null} where
 * @property {import("./periods.js").Periods | null} window
 * @property {import("./values.js").Field | null} time
 * @property {Record<string, Record<string, any>>} privatizers
 * @property {string[][]} [subsets] Of the privatizers. An envelope answers one of them, drawn at random.
 */

/**
 * @param {any} given
 * @returns {Manifest}
 */
export function readManifest(given) {
  const areKnown = Object.values(given?.privatizers ?? {}).every((own) => Object.hasOwn(MECHANISMS, own.mechanism) && own.inputs?.every(isKnownSource));
  const version = given?.hushstream_manifest;
  if (!(version === 3 ? given.subsets?.length : [1, 2].includes(version)) || !areKnown) {
    throw new TypeError("hushstream: give the manifest that `hushstream check --json` prints, of this version");
  }
  return version === 1 ? fromFirstVersion(given) : given;
}

/**
 * It states no limit, so its envelopes claim none. `memoize` promised that repeats cost nothing, which only one report keeps.
 * @param {any} given
 */
function fromFirstVersion(given) {
  const named = Object.entries(given.privatizers);
  const stated = named.some(([, own]) => own.memoize);
  return {
    ...given,
    limit: { settings: null, stated, reports: stated ? 1 : null, period: null, send: "first", summarise: {} },
    where: null,
    window: null,
    time: null,
    privatizers: Object.fromEntries(named.map(([name, own]) => [name, { ...own, missing: own.memoize ? null : "show" }])),
  };
}

/**
 * The fields that a privatizer or an encoder reads.
 * @param {any} source
 * @returns {import("./values.js").Field[]}
 */
export const fieldsOf = (source) => (source.inputs ? source.inputs.flatMap(fieldsOf) : [source]);
