"""How a rank loads NumPy."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from disttrain_worker.libraries import is_zen_4

CPU = "vendor_id\t: {}\ncpu family\t: {}\nflags\t\t: avx2 {} sha_ni\n"


@pytest.mark.parametrize(
    ("vendor", "family", "flag", "expected"),
    [
        ("AuthenticAMD", 25, "avx512f", True),
        ("AuthenticAMD", 25, "", False),
        ("AuthenticAMD", 26, "avx512f", False),
        ("GenuineIntel", 6, "avx512f", False),
    ],
)
def test_only_zen_4_does_without_avx512(vendor, family, flag, expected):
    assert is_zen_4(CPU.format(vendor, family, flag)) is expected


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="only Linux names its processor")
def test_numpy_takes_the_setting_without_a_warning():
    program = """
from disttrain_worker import libraries
libraries.is_zen_4 = lambda _: True
libraries.import_numpy_for_sorting()
from numpy._core._multiarray_umath import __cpu_features__ as features
assert not features.get("X86_V4") and not features.get("AVX512_ICL")
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("NPY_")}
    subprocess.run([sys.executable, "-W", "error", "-c", program], env=env, check=True)
