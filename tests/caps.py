"""Caps on memory and processor time, so that a hang or a blow-up fails its test and nothing else."""

import signal
import sys
from contextlib import contextmanager

import psutil


class Hang(BaseException):
    """Not an Exception, which the code under test might catch."""


@contextmanager
def capped(megabytes=1000, seconds=20):
    """Beyond what the process has used so far. Only Linux enforces them."""
    if sys.platform != "linux":
        yield
        return
    import resource

    def stop(*_):
        raise Hang(f"still running after {seconds} s of processor time")

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, stop)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (megabytes << 20), limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
