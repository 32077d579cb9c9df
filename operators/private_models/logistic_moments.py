"""The logistic model over public covariates, seen through the mean of T = (2y - 1) x."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats

MOST_ITERATIONS = 100


class Match(NamedTuple):
    """A logistic model's coefficients, and the mean of T = (2y - 1) x that they imply."""

    theta: Floats
    mean: Floats
    """The mean of T under theta."""
    slope: Floats
    """The derivative of that mean by theta."""
    terms: Floats
    """Each covariate row's mean of 2y - 1."""


def at(covariates: Floats, theta: Floats) -> Match:
    terms = np.tanh(covariates @ theta / 2)
    slope = (covariates.T * ((1 - terms**2) / 2)) @ covariates / len(terms)
    return Match(theta, terms @ covariates / len(terms), slope, terms)


def match(covariates: Floats, mean: Floats, noise: Floats, prior: Floats) -> Match:
    """The likeliest theta, given a `mean` of covariance `noise` and a normal prior of precision
    `prior`. Noise can put the mean beyond any model's, and the prior keeps theta finite there."""
    weights = np.linalg.inv(noise)

    def cost(trial: Match) -> float:
        gap = mean - trial.mean
        return float(gap @ weights @ gap + trial.theta @ prior @ trial.theta)

    best = at(covariates, np.zeros(len(mean)))
    for _ in range(MOST_ITERATIONS):
        pull = best.slope @ weights @ (mean - best.mean) - prior @ best.theta
        step = np.linalg.solve(best.slope @ weights @ best.slope + prior, pull)
        if step @ pull < 1e-9:
            break
        while cost(trial := at(covariates, best.theta + step)) > cost(best) and step @ pull > 1e-9:
            step /= 2
        best = trial
    return best
