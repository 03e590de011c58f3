"""Cards made of files. An allocation is a file, which counts while the process that made it lives.

`cupy` and `pynvml` beside this file implement on them the few calls that shmtune makes.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

VARIABLE = "SHMTUNE_TEST_CARDS"


def folder():
    return Path(os.environ[VARIABLE])


def described():
    return json.loads((folder() / "cards.json").read_text())


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def used(card):
    total = 0
    for path in folder().glob(f"memory-{card}-*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size * is_alive(path.name.split("-")[2])
    return total


def free(card):
    return described()[card]["total"] - used(card)


def log(event, **facts):
    with open(folder() / "events", "a") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), **facts}) + "\n")


def events(event):
    path = folder() / "events"
    lines = path.read_text().splitlines() if path.exists() else []
    return [facts for facts in map(json.loads, lines) if facts["event"] == event]
