"""A real Apicurio Registry on loopback. It is fetched once, through Maven, into .cache/."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from experiments.fleet import wait_for
from local_kafka import JARS, free_port

VERSION = "2.3.1.Final"
HOME = JARS.parent / f"apicurio-{VERSION}"


def fetch():
    HOME.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME.parent) as scratch:
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
        wanted = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
        command = ["mvn", "--quiet", "--batch-mode", goal, wanted, f"-DoutputDirectory={scratch}"]
        subprocess.run(command, cwd=scratch, check=True)
        (unpacked := Path(scratch, "unpacked")).mkdir()
        subprocess.run(["tar", "xzf", *Path(scratch).glob("*.gz")], cwd=unpacked, check=True)
        unpacked.rename(HOME)


@contextmanager
def apicurio(folder):
    """Gives the url of its Confluent interface."""
    if not HOME.exists():
        fetch()
    port, log = free_port(), folder / "apicurio.log"
    keys = "http.host=127.0.0.1", f"http.port={port}", "oidc.tenant-enabled=false"
    java = ["java", "-XX:TieredStopAtLevel=1", *(f"-Dquarkus.{key}" for key in keys)]
    command = [*java, "-jar", *HOME.glob("*runner.jar")]
    with log.open("wb") as out, subprocess.Popen(command, cwd=folder, stdout=out) as process:
        try:
            wait_for(lambda: b"Listening on" in log.read_bytes(), "Apicurio", 90)
            yield f"http://127.0.0.1:{port}/apis/ccompat/v6"
        finally:
            process.kill()
