"""Private logistic regression on flow cytometry data: the local and the global estimator.

Each protein's sign in turn is the label, and the other ten are the features. The fit on the file is
the truth, and a stream is m times as many rows, drawn from it.

It reconstructs an experiment of Duchi and Ruan, whose axis n/p is taken as m. The columns are
centred and put through arctan. The `one_step` rows leave out the test of the covariates, which
takes a fifth of the bits and so adds up to 12% to a standard error.
"""

import argparse
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from hushstream.stream import Run, parse_pipeline

from .figures import figure
from .monte_carlo import print_table

MULTIPLES = [5, 20, 40, 80, 320]
PUBLISHED = {
    "non-private": [42.2, 28.1, 19, 14.3, 6.8],
    "local, the whole ε for each": [95, 64.8, 42.5, 30.2, 13.8],
    "global": [np.nan, 82.3, 69.5, 60, 38.6],
}
ROWS = ["non-private", "local, the whole ε for each", "local, one ε for all 11", "global"]
NAMES = [*(f"x[{index}]" for index in range(10)), "intercept"]
PLAIN = (
    'type = "optimizer", loss = "logistic", features = ["x"], target = "y", methods = ["newton"]'
)


def private(functional: str, pilot_share: float = 0.2) -> str:
    return f"""
        operators.signed = {{ type = "influence", features = ["x"], target = "y", ranges = [-1.571, 1.571], covariates = "public.parquet", functional = {functional}, pilot_share = {pilot_share} }}
        operators.sent = {{ type = "privatizer", input = "signed", epsilon = 1.0 }}
        operators.fit = {{ type = "one_step", input = "sent" }}
    """  # noqa: E501


def one_protein(table: np.ndarray, multiples: list[int], seed: int) -> np.ndarray:
    """By row and multiple: the relative error; then the share of coefficients that are covered."""
    x, y = np.delete(table, seed % 11, axis=1), table[:, seed % 11] > 0
    fit = LogisticRegression(C=np.inf, tol=1e-10, solver="newton-cholesky").fit(x, y)
    truth, random = np.append(fit.coef_, fit.intercept_), np.random.default_rng(seed)
    tables = [f'{{ "{name}" = 1 }}' for name in NAMES]
    texts = [
        f"operators.fit = {{ {PLAIN} }}",
        private(f"[{', '.join(tables)}]"),
        private(tables[0], 1),
    ]
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"x": list(x)}).to_parquet(Path(folder, "public.parquet"))
        runs = [
            Run(
                parse_pipeline(f'name = "e"\ninput.arrays.x = 10\n{text}', folder),
                insecure_seed=99 * seed + i,
            )
            for i, text in enumerate([*texts, *map(private, tables)])
        ]

    def looks() -> Iterator[list[float]]:
        for more in np.diff(multiples, prepend=0):
            for _ in range(more // 5):
                rows = random.integers(len(y), size=5 * len(y))
                for run in runs:
                    run.update({"x": x[rows], "y": y[rows]})
            plain, shared, pilot, *each = (
                list(r.results().of("fit").estimates.values()) for r in runs
            )
            each = [estimates[0] for estimates in each]
            found = np.array(
                [[e.value for e in row] for row in (plain, each, shared[:11], pilot[1:])]
            )
            stderr = np.array([estimate.stderr for estimate in each], float)
            covered = abs(found[1] - truth) <= 1.96 * stderr
            errors = 100 * np.linalg.norm(found - truth, axis=1) / np.linalg.norm(truth)
            yield [*errors, covered.mean(), np.isfinite(stderr).mean()]

    return np.array(list(looks())).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of sachs.csv")
    parser.add_argument("--runs", type=int, default=2, help="for each protein")
    arguments = parser.parse_args()
    frame = pd.read_csv(arguments.data / "sachs.csv")
    run = partial(one_protein, np.arctan(frame - frame.mean()).to_numpy(), MULTIPLES)
    with ProcessPoolExecutor() as pool:
        *errors, covered, given = np.mean(list(pool.map(run, range(11 * arguments.runs))), axis=0)
    rows = [[name, *(f"{e:.1f}" for e in row)] for name, row in zip(ROWS, errors, strict=True)]
    rows += [["share with an interval", *given.round(3)], ["share covered", *covered.round(3)]]
    print_table(["m", *map(str, MULTIPLES)], rows)
    with figure("cytometry", 1) as (axes,):
        for name, row in zip(ROWS, errors, strict=True):
            (line,) = axes.loglog(MULTIPLES, row, "o-", label=name)
            axes.loglog(MULTIPLES, PUBLISHED.get(name, [np.nan] * 5), ":", color=line.get_color())
        axes.set(
            xlabel="m: events over the file's rows",
            ylabel="relative error, %",
            title="Measured, and published (dotted)",
        )
        axes.set_xticks(MULTIPLES, map(str, MULTIPLES))


if __name__ == "__main__":
    main()
