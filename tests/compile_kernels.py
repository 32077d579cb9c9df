"""Fills numba's cache, which each test process and service would otherwise do at the same time."""

from hushstream.operators.protocols import Compiles
from operator_examples import EXAMPLES, pipeline

if __name__ == "__main__":
    for name in EXAMPLES:
        for estimator in pipeline(name).estimators.values():
            if isinstance(estimator, Compiles):
                estimator.compile()
