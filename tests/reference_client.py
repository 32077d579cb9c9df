"""A client in plain Python that follows docs/reports.md, and shares no code with the real one."""

import itertools
import math
import re
import unicodedata
from statistics import NormalDist

MASK = 2**64 - 1


class Words:
    def __init__(self, words):
        self.left = [int(word) for word in words]

    def below(self, threshold):
        return self.left.pop(0) < int(threshold)

    def happens(self, chance):
        return self.left.pop(0) >> 11 < chance * 2**53

    def integer(self, n):
        return self.left.pop(0) % n

    def pick(self, thresholds):
        word = self.left.pop(0)
        return sum(int(threshold) <= word for threshold in thresholds)

    def level(self, x, levels):
        steps = (x + 1) / 2 * (levels - 1)
        return math.floor(steps) + self.happens(steps - math.floor(steps))

    def sample(self, count, among, skip_first=False):
        chosen = []
        for top in range(among - count, among):
            candidate = self.integer(top + 1)
            if not (skip_first and top == among - count):
                chosen.append(top if candidate in chosen else candidate)
        return chosen


def report(operators, spec, event, centres, words):
    keys, words, sent = operators["report"], Words(words), {"settings": spec["settings"]}
    encoder = operators.get("code", {"type": None})
    if encoder["type"] == "score_binarizer":
        sent["centre"] = centres[words.integer(len(centres)) if len(centres) > 1 else 0]
    if None in event.values():
        value = None
    elif encoder["type"] == "score_binarizer":
        value = score_bit(encoder, event["x"], sent["centre"])
    elif encoder["type"] == "series":
        place = (in_box(event["x"], *encoder["range"]) + 1) / 2
        value = [math.cos(math.pi * j * place) for j in range(1, spec["size"] + 1)]
    elif encoder["type"] == "gradient":
        sent["centre"] = centres[0]
        value = gradient(encoder, operators["fit"], event, centres[1:])
    elif encoder["type"] == "influence":
        value = [x if event["bit"] else -x for x in design(encoder, event)], centres
    elif encoder["type"] == "bins":
        value = sum(edge < event["x"] for edge in encoder["edges"])
    elif encoder["type"] == "cross":
        size = sum(edge < event["x"] for edge in operators["size"]["edges"])
        kind = [*operators["kind"]["categories"], event["y"]].index(event["y"])
        value = (size * 3 + kind) * 2 + event["bit"]
    elif "text" in keys:
        value = cut(spelled(event["x"], spec), keys["text"])
    elif "categories" in keys:
        listed = [spelled(text, spec) for text in (*keys["categories"], event["x"])]
        value = listed.index(listed[-1])
    elif "range" in keys:
        value = [in_box(x, *keys["range"]) for x in event.values()]
    elif "norm" in keys:
        value = [x / max(keys["norm"], math.hypot(*event.values())) for x in event.values()]
    else:
        value = event["x"]
    mechanism = hiding if spec["missing"] == "hide" else MECHANISMS[spec["mechanism"]]
    sent["value"] = mechanism(value, spec, words)
    assert not words.left
    return sent


def hiding(value, spec, words):
    mechanism, answered = MECHANISMS[spec["mechanism"]], value is not None
    if mechanism in (subset, projective):
        return mechanism(value + 1 if answered else 0, spec, words)
    if mechanism is prefixes:
        return mechanism(value if answered else b"", spec, words)
    if mechanism is randomized_response:
        neutral = words.happens(spec["inputs"][0]["q"])
        return mechanism(value if answered else neutral, spec, words)
    denies, pretends = words.below(spec["deny"]), words.below(spec["pretend"])
    if denies or not answered:
        spec = spec | {"blanket": 2**64}
    report = mechanism(value if answered else [0.0] * spec["size"], spec, words)
    return [int(not denies if answered else pretends), *report]


def in_box(x, lowest, highest):
    return 2 * (min(max(x, lowest), highest) - lowest) / (highest - lowest) - 1


def score_bit(keys, x, centre):
    (lowest, highest), share, family = keys["parameter_range"], centre / 2**48, keys["family"]
    if family in ("gaussian_scale", "exponential", "poisson"):
        c = lowest * (highest / lowest) ** share
    else:
        c = lowest + (highest - lowest) * share
    match family:
        case "quantile":
            return x <= c
        case "gaussian_scale":
            return abs(x - keys["location"]) > c
        case "exponential":
            return x < 1 / c
        case "poisson":
            return x > math.floor(c + 1e-6)
    return x > c


def design(keys, event):
    return [*(in_box(event[name], *keys["ranges"]) for name in keys["features"]), 1]


def dot(xs, ys):
    return sum(x * y for x, y in zip(xs, ys, strict=True))


def gradient(keys, optimizer, event, centres):
    x, theta = design(keys, event), [(c - 2**47) / 2**32 for c in centres]
    reach, (lowest, highest) = sum(map(abs, theta[:-1])), keys["ranges"]
    if optimizer["loss"] == "logistic":
        y, ends = event[keys["target"]], (0, 1)
    else:
        y, ends = in_box(event[keys["target"]], lowest, highest), (-1, 1)

    def slope(u, y):
        if optimizer["loss"] == "logistic":
            return 1 / (1 + math.exp(-u)) - y
        most = optimizer.get("delta", 1) / ((highest - lowest) / 2)
        return min(max(u - y, -most), most) if optimizer["loss"] == "huber" else u - y

    bound = max(abs(slope(theta[-1] + reach, ends[0])), abs(slope(theta[-1] - reach, ends[1])))
    return [entry * slope(dot(x, theta), y) / bound for entry in x]


def randomized_response(bit, spec, words):
    return [int(bit != words.below(spec["flip"]))]


def subset(truth, spec, words):
    miss = words.below(spec["miss"])
    others = words.sample(spec["members"], spec["size"] - 1, skip_first=not miss)
    return sorted([c + (c >= truth) for c in others] + [truth] * (not miss))


def square_wave(xs, spec, words):
    levels = [words.level(x, spec["levels"]) for x in xs]
    blankets = [words.below(spec["blanket"]) for _ in xs]
    anywhere = [words.integer(spec["levels"] + spec["window"] - 1) for _ in xs]
    near = [level + words.integer(spec["window"]) for level in levels]
    return [a if b else n for b, a, n in zip(blankets, anywhere, near, strict=True)]


def tabulated(xs, spec, words):
    return [words.pick(spec["rows"][words.level(xs[0], spec["levels"])])]


def sampled(xs, spec, words):
    chosen = sorted(words.sample(spec["coordinates"], spec["size"]))
    symbols = square_wave([xs[i] for i in chosen], spec, words)
    count = spec["levels"] + spec["window"] - 1
    return [i * count + symbol for i, symbol in zip(chosen, symbols, strict=True)]


def hypercube(xs, spec, words):
    bits = [words.level(x, 2) for x in xs]
    blanket, wanted = words.below(spec["blanket"]), words.pick(spec["differences"])
    for i in range(len(bits)):
        left = len(bits) - i
        if words.integer(2 * left) < (left if blanket else 2 * wanted):
            bits[i], wanted = 1 - bits[i], wanted - 1
    return bits


def codebook(xs, spec, words):
    seed, turned = words.integer(2**32), not words.happens((1 + math.hypot(*xs)) / 2)
    blanket = words.below(spec["blanket"])
    anywhere, rank = words.integer(2 * spec["pairs"]), words.integer(spec["favoured"])
    alignments = []
    for pair in range(spec["pairs"]):
        direction = [normal((seed << 32) + pair * len(xs) + i + 1) for i in range(len(xs))]
        alignments.append(sum(map(float.__mul__, direction, xs)) / math.hypot(*direction))
    pair = sorted(range(spec["pairs"]), key=lambda p: -abs(alignments[p]))[rank]
    return [seed, anywhere if blanket else 2 * pair + ((alignments[pair] < 0) != turned)]


def pilot_or_bit(value, spec, words):
    (xs, centres), size = value, spec["size"]
    pilot, moment = words.below(spec["pilot"]), words.below(spec["moment"])
    chosen = centres[size * words.integer(len(centres) // size) :][:size]
    i, kind, other = (words.integer(count) for count in (2 * size - 2, 5, size - 1))
    if i >= size - 1:
        i = max(range(size - 1), key=lambda place: abs(chosen[place] - 2**23))
    j = (size - 1, size - 1, i, i, other)[kind]
    product = 2 * xs[i] ** 2 - 1 if i == j else xs[i] * xs[j]
    along = dot(xs, [(c - 2**23) / 2**18 for c in chosen])
    bit = words.happens((1 + (product if moment else along)) / 2)
    (bit,), signs = randomized_response(bit, spec, words), hypercube(xs, spec, words)
    if moment and not pilot:
        return [3 + bit, i, j] + [0] * (size - 2)
    return [0, *signs] if pilot or set(centres) == {2**23} else [1 + bit, *chosen]


def projective(point, spec, words):
    q, m = spec["prime"], spec["dimension"]
    directions = [number for place in range(m) for number in range(q**place, 2 * q**place)]
    j, blanket, anywhere = (
        words.integer(len(directions)),
        words.below(spec["blanket"]),
        words.integer(q),
    )
    digits = ([number // q**place % q for place in range(m)] for number in (directions[j], point))
    return [j * q + (anywhere if blanket else dot(*digits) % q)]


def compatible(text):
    def stays(c):
        return unicodedata.decomposition(c).startswith(("<super>", "<sub>", "<fraction>"))

    runs = ((kept, "".join(run)) for kept, run in itertools.groupby(text, stays))
    return "".join(run if kept else unicodedata.normalize("NFKC", run) for kept, run in runs)


def spelled(text, spec):
    unseen = {
        0xAD,
        0x200B,
        0x200E,
        0x200F,
        *range(0x202A, 0x202F),
        0x2060,
        *range(0x2066, 0x206A),
        0xFEFF,
    }
    kept = (
        c
        for c in text
        if ord(c) not in unseen and "VARIATION SELECTOR" not in unicodedata.name(c, "")
    )
    text = compatible("".join(kept)).strip()
    if spec["inputs"][0].get("ignore_case") or text.lower() in ("true", "false"):
        text = text.lower().upper().lower().replace("\u03c2", "\u03c3").replace("i\u0307", "i")
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", compatible(text))


def cut(text, size):
    return text.encode()[:size].decode(errors="ignore").encode()


def prefixes(text, spec, words):
    row, digest = words.integer(spec["row_count"]), 0
    for byte in text[: 2 + row // spec["hashes"]]:
        digest = mix(digest + byte)
    hashed = (digest * (mix(row + 1) | 1) & MASK) >> 32
    return [row, *projective(hashed * spec["prime"] ** spec["dimension"] >> 32, spec, words)]


def mix(position):
    z = position * 0x9E3779B97F4A7C15 & MASK
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
    return z ^ z >> 31


def normal(position):
    return NormalDist().inv_cdf(((mix(position) >> 12) + 0.5) / 2**52)


MECHANISMS = {
    "randomized_response": randomized_response,
    "subset": subset,
    "square_wave": square_wave,
    "laplace": tabulated,
    "exponential": tabulated,
    "sampled_bits": sampled,
    "sampled_waves": sampled,
    "hypercube": hypercube,
    "codebook": codebook,
    "pilot_or_bit": pilot_or_bit,
    "projective": projective,
    "prefixes": prefixes,
}
