"""Records a test's own warnings, and none from the threads that earlier tests have left."""

import threading
import warnings
from contextlib import contextmanager


@contextmanager
def recorded_warnings(action="always"):
    caught, earlier = [], set(threading.enumerate()) - {threading.current_thread()}

    def record(*warning):
        if threading.current_thread() not in earlier:
            caught.append(warnings.WarningMessage(*warning))

    with warnings.catch_warnings(action=action):
        warnings.showwarning = record
        yield caught
