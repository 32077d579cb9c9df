"""Secure noise, the mechanisms that use it, and the privatizer that runs them.

Floating-point noise is never added, because the low bits of the sum could reveal the input.
Instead, every mechanism sends integers from a finite set, and chooses them by comparing random
64-bit words with integer thresholds. So the tests can enumerate every path of a mechanism, and
compute its likelihood ratio in exact fractions.

`noise.py` says where the words come from. Randomized response computes its threshold to 60 digits,
and the other mechanisms work at epsilon less `MARGIN`, which outweighs all their rounding.
"""
