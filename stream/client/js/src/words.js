// Random 64-bit words, and the choices that docs/reports.md builds from them.

export class Words {
  /** @param {() => bigint} next */
  constructor(next) {
    this.next = next;
  }

  static secure() {
    const pool = new BigUint64Array(64);
    let left = 0;
    return new Words(() => {
      if (!left) left = crypto.getRandomValues(pool).length;
      return pool[--left];
    });
  }

  /** @param {string} threshold */
  below(threshold) {
    return this.next() < BigInt(threshold);
  }

  /** @param {number} chance */
  happens(chance) {
    return Number(this.next() >> 11n) < chance * 2 ** 53;
  }

  /** @param {number} count */
  integer(count) {
    return Number(this.next() % BigInt(count));
  }

  /** @param {string[]} thresholds */
  pick(thresholds) {
    const word = this.next();
    return thresholds.filter((threshold) => BigInt(threshold) <= word).length;
  }

  /**
   * Rounds at random to one of some even steps from -1 to 1.
   * @param {number} x
   * @param {number} levels
   */
  level(x, levels) {
    const steps = ((Math.min(Math.max(x || 0, -1), 1) + 1) / 2) * (levels - 1);
    return Math.floor(steps) + Number(this.happens(steps - Math.floor(steps)));
  }

  /**
   * Floyd's sample of integers below `among`.
   * @param {number} count
   * @param {number} among
   */
  sample(count, among, skipFirst = false) {
    /** @type {Set<number>} */
    const chosen = new Set();
    for (let top = among - count; top < among; top++) {
      const candidate = this.integer(top + 1);
      if (!skipFirst || top > among - count) chosen.add(chosen.has(candidate) ? top : candidate);
    }
    return [...chosen];
  }
}

/** @param {Uint8Array} bytes */
export const hex = (bytes) => [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");

/** @param {number} bytes */
export const randomHex = (bytes) => hex(crypto.getRandomValues(new Uint8Array(bytes)));
