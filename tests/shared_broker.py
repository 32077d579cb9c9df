"""One broker for all test processes. The first to need it starts it, and is the last to end."""

import pickle
import tempfile
from contextlib import ExitStack, contextmanager
from fcntl import LOCK_EX, LOCK_SH, LOCK_UN, flock
from pathlib import Path

import local_kafka
import secure_broker


@contextmanager
def sharing(folder):
    """Yields its address, and its secure listeners."""
    running = folder / "broker.pickle"
    with ExitStack() as stack:
        changing, using = (stack.enter_context((folder / n).open("w")) for n in ("change", "use"))
        flock(changing, LOCK_EX)
        if is_owner := not running.exists():
            secure = secure_broker.Listener(own := Path(tempfile.mkdtemp(dir=folder)))
            properties = local_kafka.QUICK + secure.properties
            broker = local_kafka.Broker(own, local_kafka.free_port(), properties)
            running.write_bytes(pickle.dumps((stack.enter_context(broker).address, secure)))
        found = pickle.loads(running.read_bytes())
        flock(using, LOCK_SH)
        flock(changing, LOCK_UN)
        yield found
        if is_owner:
            flock(changing, LOCK_EX)
            running.unlink()
            flock(changing, LOCK_UN)
            flock(using, LOCK_EX)
