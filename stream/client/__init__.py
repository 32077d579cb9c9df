"""Privacy at the source: turns an event into a report where the data are born.

It imports neither numba, Kafka nor River.
"""

from .budget import Budget
from .client import Client

__all__ = ["Budget", "Client"]
