"""Activations reuse memory."""

import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, sys
from latentloom.diffusion.cpu.heap import keep_freed_memory

if sys.argv[1:]:
    keep_freed_memory()
small = [bytearray(50_000) for _ in range(200)]  # the heap gains its spare room when it next grows
bytearray(80 << 20)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(5):
    bytearray(80 << 20)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left as they are")
def test_a_large_block_is_not_cleared_by_the_system_again():
    usual, kept = (int(subprocess.check_output([sys.executable, "-c", FAULTS, *words])) for words in ((), ("keep",)))
    assert kept < usual / 10
