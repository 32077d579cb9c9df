"""Keeps a transaction small enough to commit within its timeout, however busy the machine is."""

FEWEST_BYTES, FIRST_BYTES, MOST_BYTES = 2**17, 2**22, 2**25
RECORD_OVERHEAD = 500  # A client takes about as long over a record as over this many bytes.


class TransactionLimit:
    """The most bytes for one transaction. Quick commits raise it, and slow ones lower it."""

    def __init__(self, timeout_seconds: float) -> None:
        self.bytes, self._timeout = FIRST_BYTES, timeout_seconds

    def succeeded(self, seconds: float, was_full: bool) -> None:
        if was_full and seconds < self._timeout / 8:
            self.bytes = min(2 * self.bytes, MOST_BYTES)
        elif seconds > self._timeout / 3:
            self.bytes = max(self.bytes // 2, FEWEST_BYTES)

    def failed(self) -> None:
        self.bytes = max(self.bytes // 4, FEWEST_BYTES)
