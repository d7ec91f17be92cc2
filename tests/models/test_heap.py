import platform
import subprocess
import sys

import pytest

# In a new process, whose heap no other test has shaped.
PROGRAM = """
from resource import RUSAGE_SELF, getrusage
from lit_adv.models.backends.heap import kept_heap

def faults():
    before = getrusage(RUSAGE_SELF).ru_minflt
    blocks = [bytearray(2**24) for _ in range(16)]
    del blocks
    return getrusage(RUSAGE_SELF).ru_minflt - before

with kept_heap():
    with kept_heap():
        faults()
    faults()
    inside = faults()
faults()
print(inside, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_reused_while_the_heap_is_kept_and_returned_afterwards():
    inside, after = map(int, subprocess.check_output([sys.executable, "-c", PROGRAM]).split())
    assert 10 * inside < after
