"""Ordinary regressions on real data, which equal statsmodels': do their statuses differ?

The rows are shuffled. Each regression is run again with one value multiplied by 100, as by a slip
of the decimal point.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from river import datasets as river_data
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris

from hushstream.operators import OnlineOptimizer
from hushstream.operators.findings import Finding

from .monte_carlo import print_table
from .ordered_data import adult, bike_counts, elec2
from .real_data import Table, tables

FAMILIES = {
    "squared": sm.families.Gaussian,
    "logistic": sm.families.Binomial,
    "poisson": sm.families.Poisson,
}
Fits = Iterator[tuple[str, str, Table]]


def of_statsmodels(name: str, target: str, features: str = "") -> Table:
    frame = getattr(sm.datasets, name).load_pandas().data.select_dtypes("number")
    return Table.of(frame[[*features.split(), target]] if features else frame, target)


def of_river(rows: river_data.base.Dataset) -> Table:
    frame = pd.DataFrame([x | {"y": float(y)} for x, y in rows]).select_dtypes("number")
    return Table.of(frame, "y")


def above(table: Table, level: float) -> Table:
    return table._replace(y=1.0 * (table.y > level))


def shipped_fits() -> Fits:
    """On the data that come with statsmodels, scikit-learn and River."""
    visits = of_statsmodels("randhie", "mdvis")
    yield "doctor visits", "squared", visits
    yield "doctor visits", "poisson", visits
    yield "any doctor visit", "logistic", above(visits, 0)
    yield "affairs", "squared", (affairs := of_statsmodels("fair", "affairs"))
    yield "any affair", "logistic", above(affairs, 0)
    yield "votes", "logistic", of_statsmodels("anes96", "vote", "logpopul selfLR age educ income")
    yield "food spending", "squared", of_statsmodels("engel", "foodexp")
    yield "investment", "squared", of_statsmodels("grunfeld", "invest", "value capital")
    yield "consumption", "squared", of_statsmodels("macrodata", "realcons", "realdpi unemp")
    yield "travel mode", "logistic", of_statsmodels("modechoice", "choice", "ttme invc invt hinc")
    yield "murders by state", "squared", of_statsmodels("statecrime", "murder", "poverty single")
    yield "diabetes", "squared", Table.of(load_diabetes(as_frame=True).frame, "target")
    yield "iris", "squared", Table.of(load_iris(as_frame=True).data, "petal width (cm)")
    tumours = load_breast_cancer(as_frame=True).frame
    columns = ["mean radius", "mean texture", "mean smoothness", "target"]
    yield "tumours", "logistic", Table.of(tumours[columns], "target")
    yield "phishing", "logistic", of_river(river_data.Phishing())
    yield "approval", "squared", of_river(river_data.TrumpApproval())
    yield "chick weights", "squared", of_river(river_data.ChickWeights())


def fits_of_files(folder: Path) -> Fits:
    named = dict(tables(folder))
    yield from ((name, "squared", table) for name, table in named.items())
    yield "good wine", "logistic", above(named["wine"], 6)
    yield "bike hours", "poisson", bike_counts(folder)
    prices = elec2(folder)  # Victoria's columns have spikes on which statsmodels overflows.
    yield "elec2", "logistic", Table(prices.names[:3], prices.x[:, :3], prices.y)
    yield "adult", "logistic", adult(folder, False)
    yield "proteins", "squared", Table.of(np.log(pd.read_csv(folder / "sachs.csv")), "praf")


def fitted(loss: str, table: Table) -> Finding:
    """The rows are shuffled, since statsmodels takes them as independent."""
    order = np.random.default_rng(0).permutation(len(table.y))
    optimizer = OnlineOptimizer(table.names, loss, methods=["newton"])
    optimizer.update(table.x[order], table.y[order])
    return optimizer.result()


def gap(found: Finding, loss: str, table: Table) -> float:
    """The largest from statsmodels' coefficients, in its standard errors."""
    design = np.column_stack([table.x, np.ones(len(table.y))])
    theirs = sm.GLM(table.y, design, FAMILIES[loss]()).fit()
    ours = np.array([estimate.value for estimate in found.estimates.values()])
    return float((abs(ours - theirs.params) / theirs.bse).max())


def mistyped(table: Table) -> Table:
    """With a slip of the decimal point in one row, in the feature that says most of the target."""
    column = abs(np.corrcoef(table.x.T, table.y)[-1, :-1]).argmax()
    x = table.x.copy()
    x[abs(x[:, column]).argmax(), column] *= 100
    return table._replace(x=x)


def shift(found: Finding, clean: Finding) -> float:
    """The largest from the clean fit's coefficients, in its standard errors."""
    pairs = zip(found.estimates.values(), clean.estimates.values(), strict=True)
    return max(abs(own.value - other.value) / other.stderr for own, other in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real files")
    folder, rows, counts = parser.parse_args().data, [], defaultdict(Counter[str])
    for name, loss, table in [*shipped_fits(), *(fits_of_files(folder) if folder else ())]:
        found, spoilt = fitted(loss, table), fitted(loss, mistyped(table))
        moved = shift(spoilt, found)
        counts["as they are"][found.status] += 1
        counts[f"mistyped, and moved {'over' if moved > 3 else 'under'} 3"][spoilt.status] += 1
        own = f"{gap(found, loss, table):.2f}", found.status, ", ".join(found.too_wide)
        rows.append([name, loss, f"{found.n:,}", *own, f"{moved:.1f}", spoilt.status])
    headings = ["Data", "Loss", "Rows", "Gap", "Status", "Too wide", "Mistyped: moved", "Status"]
    print_table(headings, rows)
    print()
    statuses = ["settled", "too_wide", "doubtful", "drifting"]
    print_table(["Data", *statuses], ([k, *(c[s] for s in statuses)] for k, c in counts.items()))


if __name__ == "__main__":
    main()
