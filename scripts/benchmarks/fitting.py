"""Optimizers on arrays in memory, and the cost of a new group."""

from collections.abc import Iterator

from .data import chain, columns, regression
from .racing import Bench, Race, commit_requirement, entry, print_races, timed

EVENTS = {10: 5_000_000, 100: 2_000_000}
NONNEGATIVE = {"type": "nonnegative"}
OTHERS = [
    ("rda", {"type": "simplex"}),
    ("rda", {"type": "l1_ball", "radius": 1}),
    ("dual_averaging", {"type": "l2_ball", "radius": 1}),
    ("rda", {"type": "l2_ball", "radius": 1}),
]
FIRST_EVENTS, NEW_GROUPS = 1000, 20
FIRST_ORDER = ("sgd", "dual_averaging", "rda")


def ours(
    size: int, method: str, constraint: dict, events: int = 0, loss: str = "squared"
) -> Iterator[float]:
    from hushstream.operators import OnlineOptimizer  # Late, as it may be another commit's.

    x, y = regression(events or EVENTS[size], size)
    if loss == "logistic":
        y = 1.0 * (y > 0)

    def run() -> None:
        optimizer = OnlineOptimizer(size, loss, [constraint], methods=[method])
        optimizer.update(x, y)
        assert optimizer.result().n == len(y)

    return timed(len(y), run)


def scikit_learn(size: int) -> Iterator[float]:
    from sklearn.linear_model import SGDRegressor

    x, y = regression(EVENTS[size], size)
    return timed(len(y), lambda: SGDRegressor(average=True, shuffle=False).partial_fit(x, y))


def river(size: int) -> Iterator[float]:
    from river.linear_model import LinearRegression

    x, y = regression(20_000, size)
    rows = [
        (dict(enumerate(row)), target) for row, target in zip(x.tolist(), y.tolist(), strict=True)
    ]

    def run() -> None:
        model = LinearRegression()
        for row, target in rows:
            model.learn_one(row, target)

    return timed(len(y), run)


def gram_products(size: int) -> Iterator[float]:
    x, _ = regression(EVENTS[size], size)
    return timed(len(x), lambda: (x.T @ x, x.T @ x))


def clinic_group(is_new: bool) -> Iterator[float]:
    """The clinic chain takes a group's first events, or as many after 100 times more."""
    from hushstream.stream import Run, parse_pipeline  # Late, as above.

    pipeline, events = parse_pipeline(chain(top='name = "benchmark"')), columns(FIRST_EVENTS)
    running = Run(pipeline)
    running.update(columns(100 * FIRST_EVENTS))

    def run() -> None:
        for _ in range(NEW_GROUPS):
            (Run(pipeline) if is_new else running).update(events)

    return timed(NEW_GROUPS * FIRST_EVENTS, run)


def races(bench: Bench) -> Iterator[Race]:
    for size in EVENTS:
        flat = [entry(ours, size, method, NONNEGATIVE) for method in FIRST_ORDER]
        peer, online, *rates = bench.medians(entry(scikit_learn, size), entry(river, size), *flat)
        for method, rate in zip(FIRST_ORDER, rates, strict=True):
            yield Race(f"`{method}`, {size} features", rate, "scikit-learn", peer)
        yield Race(f"`rda`, {size} features", rates[-1], "River", online)

        others = [entry(ours, size, *case) for case in OTHERS]
        plain, *rates = bench.medians(flat[-1], *others)
        for (method, constraint), rate in zip(OTHERS, rates, strict=True):
            work = f"`{method}`, `{constraint['type']}`, {size} features"
            yield Race(work, rate, "non-negative", plain)

        newton = entry(ours, size, "newton", NONNEGATIVE)
        rate, peer = bench.medians(newton, entry(gram_products, size))
        yield Race(f"`newton`, {size} features", rate, "two Gram products", peer)

    new, running = bench.medians(entry(clinic_group, True), entry(clinic_group, False))
    yield Race(f"a group's first {FIRST_EVENTS:,} events", new, "its later ones", running)


def main(bench: Bench) -> None:
    print_races(races(bench))


def against(bench: Bench, commit: str) -> None:
    """Every fit, beside the same fit by another commit."""
    earlier, found = commit_requirement(commit), []
    cases = [*((method, NONNEGATIVE) for method in (*FIRST_ORDER, "newton")), *OTHERS]
    for size in EVENTS:
        for method, constraint, *loss in [*cases, ("newton", NONNEGATIVE, "logistic")]:
            # Many short turns, as a slow spell of the machine can outlast a long one.
            case = ours, size, method, constraint, EVENTS[size] // 4, *loss
            now, then = bench._replace(repeats=4 * bench.repeats).medians(
                entry(*case), entry(*case, needs=earlier)
            )
            work = f"`{'`, `'.join([method, constraint['type'], *loss])}`, {size} features"
            found.append(Race(work, now, commit, then))
    print_races(found)
