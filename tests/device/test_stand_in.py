import subprocess
import sys

from tests.support import REPOSITORY


def test_the_device_tests_pass_on_the_stand_in():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.simulated_device", "tests/device/test_on_device.py"]
    finished = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "skipped" not in finished.stdout.splitlines()[-1]
