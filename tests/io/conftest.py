import os
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def program():
    """Finds a Debian program. Its absence skips a test, except in CI, where it is a failure."""

    def find(name):
        path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
        if path is None:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture(scope="session")
def conformance_errors(program):
    dciodvfy = program("dciodvfy")

    def errors(file):
        report = subprocess.run([dciodvfy, file], capture_output=True, text=True, errors="replace").stderr
        assert report, "dciodvfy always names the kind of object"
        return {line for line in report.splitlines() if line.startswith(("Error", "Abort"))}

    return errors
