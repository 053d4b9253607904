"""Running the installed programs."""

import sys
import time
from pathlib import Path

BIN = Path(sys.executable).parent
EDA = str(BIN / "eda")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
