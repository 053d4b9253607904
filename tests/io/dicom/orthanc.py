"""Stores DICOM folders in a fresh Orthanc, and prints what it holds. Usage: orthanc.py PROGRAM STORAGE FOLDER...

Debian's Orthanc listens on every interface, so this runs in a network namespace that has loopback alone.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

PORT = 8042
GET_FLAGS, SET_FLAGS, IFF_UP = 0x8913, 0x8914, 1


def request(path, body=None):
    with closing(HTTPConnection("127.0.0.1", PORT, timeout=30)) as connection:
        connection.request("POST" if body else "GET", path, body)
        return json.load(connection.getresponse())


def main(program, storage, *folders):
    with socket.socket() as handle:
        assert not fcntl.ioctl(handle, GET_FLAGS, struct.pack("16s24x", b"lo"))[16] & IFF_UP, "needs a new namespace"
        fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    settings, log = Path(f"{storage}.json"), Path(f"{storage}.log")
    settings.write_text(json.dumps({"HttpPort": PORT, "StorageDirectory": storage, "DicomServerEnabled": False}))
    server = subprocess.Popen([program, f"--logfile={log}", settings])
    try:
        deadline = time.monotonic() + 60
        while not (log.exists() and "Orthanc has started" in log.read_text()):
            assert server.poll() is None and time.monotonic() < deadline, "Orthanc did not start"
            time.sleep(0.05)
        stored = [request("/instances", file.read_bytes()) for folder in folders for file in Path(folder).iterdir()]
        held = {level: request(f"/{level}?expand") for level in ("patients", "studies", "series")}
        print(json.dumps({"statuses": [answer.get("Status") for answer in stored], **held}))
    finally:
        server.kill()
        server.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
