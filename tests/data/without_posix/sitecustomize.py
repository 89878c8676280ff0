"""On PYTHONPATH, this removes the POSIX features that avgrl could assume and Windows lacks."""

import signal
import sys

sys.modules.update(resource=None, fcntl=None)
del signal.SIGPIPE
