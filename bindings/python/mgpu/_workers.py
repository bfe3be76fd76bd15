"""A forked worker of `multiprocessing` ends with `os._exit`, which skips the runtime's report of faults."""

import multiprocessing
import multiprocessing.util
import os
import sys

from mgpu._native import print_faults

# After the worker has flushed its queues, which have the priority -5.
_LAST = -1000


def report_faults_at_exit() -> None:
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, _report, exitpriority=_LAST)


def _report() -> None:
    if status := print_faults():
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)
