import gc
import itertools
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

import pytest
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright

import example_data
import local_kafka
import shared_broker
import workers
from experiments.fleet import CLIENTS
from support import ROOT
from surveys import DAY, MONDAY
from topics import Topic

OTHER_PROGRAMS = {"shared", "chromium", "nginx", "node", "promtool"}
COMPILING = pytest.StashKey[subprocess.Popen]()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# By default the collector would scan the many imported libraries again and again.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_xdist_setupnodes(config):
    """Compile the kernels once, while the workers collect the tests."""
    script = ROOT / "tests" / "compile_kernels.py"
    config.stash[COMPILING] = subprocess.Popen([sys.executable, script])


def pytest_xdist_node_collection_finished(node):
    node.config.stash[COMPILING].wait()  # If it failed, the tests will say why.


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")
    parser.addoption("--quick", action="store_true", help="only tests that need no other program")
    parser.addoption("--slow", action="store_true", help="also the slow tests and repeats")


def pytest_collection_modifyitems(config, items):
    left_out = set()
    if config.getoption("--quick"):
        left_out |= {item for item in items if OTHER_PROGRAMS & {*item.fixturenames}}
    if not config.getoption("--slow"):
        first_cases = {item.function: item for item in reversed(items)}
        repeats = set(items) - set(first_cases.values())
        left_out |= {item for item in items if item.get_closest_marker("slow")}
        left_out |= {item for item in repeats if item.get_closest_marker("slow_repeats")}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"would be skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def clinic_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("clinic") / "clinic.csv"
    path.write_text("".join(example_data.clinic()))
    return path


@pytest.fixture(scope="session")
def telemetry_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("telemetry") / "telemetry.csv"
    path.write_text("".join(itertools.islice(example_data.telemetry(), 10_001)))
    return path


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    if advice := local_kafka.missing_tools():
        pytest.skip(f"needs Apache Kafka: {advice}")
    own = tmp_path_factory.getbasetemp()
    with shared_broker.sharing(own if worker_id == "master" else own.parent) as found:
        yield found


@pytest.fixture(scope="session")
def broker(shared):
    return shared[0]


@pytest.fixture(scope="session")
def secure(shared):
    return shared[1]


@pytest.fixture(params=[CLIENTS[0], pytest.param(CLIENTS[1], marks=pytest.mark.slow)])
def client(request):
    return request.param


@pytest.fixture
def topic(broker, client, tmp_path):
    """A new topic of two partitions."""
    return Topic(broker, client, tmp_path)


@pytest.fixture
def start():
    """Starts a worker on a pipeline file."""
    with ExitStack() as stack:
        yield partial(workers.started, stack)


@pytest.fixture(scope="session")
def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    return found or pytest.skip("needs Chromium (chromium)")


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="module")
def browser(playwright, chromium):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    # Each window would also load the address bar's menus, which cost as much as half a page.
    quiet.append("--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup")
    return playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture(scope="module")
def firefox(playwright):
    found = shutil.which("firefox-esr") or shutil.which("firefox")
    found = found or pytest.skip("needs Firefox (firefox-esr)")
    return playwright.firefox.launch(channel="moz-firefox", executable_path=found)


@pytest.fixture(params=["browser", pytest.param("firefox", marks=pytest.mark.slow)])
def any_browser(request, chromium):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def axe(node):
    """The script of axe-core, which checks a page's accessibility."""
    folder = ROOT / ".cache" / "axe"
    if not (script := folder / "node_modules" / "axe-core" / "axe.min.js").exists():
        install = [
            "npm",
            "install",
            "--no-save",
            "--no-audit",
            "--prefix",
            folder,
            "axe-core@4.14.1",
        ]
        subprocess.run(install, check=True)
    return script.read_text()


@pytest.fixture(scope="session")
def node():
    return shutil.which("node") or pytest.skip("needs Node.js (nodejs)")


@pytest.fixture
def nginx():
    found = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    return found or pytest.skip("needs nginx (nginx-light)")


@pytest.fixture
def promtool():
    return shutil.which("promtool") or pytest.skip(
        "needs promtool: install Prometheus (prometheus)"
    )


@pytest.fixture
def on_day(monkeypatch):
    """Sets the clock, in days from a Monday's start."""
    return lambda days: monkeypatch.setattr(time, "time", lambda: MONDAY + days * DAY)
