import subprocess
import sys
from pathlib import Path

from tidemem.state import kernels

CALLEE = (
    "from state.kernels import kernel\nfrom state.sizes import SIZE\n"
    "@kernel\ndef inner():\n    return SIZE + {}\n"
)
CALLER = (
    "from state.kernels import kernel\nfrom operators.callee import inner\n"
    "@kernel\ndef outer():\n    return inner()\n"
    "print(outer(), sum(outer.stats.cache_hits.values()))\n"
)


def test_a_cached_kernel_is_compiled_again_when_what_it_calls_or_reads_has_changed(tmp_path):
    for name in ("state", "operators"):
        (tmp_path / name).mkdir()
    (tmp_path / "state/kernels.py").write_text(Path(kernels.__file__).read_text())
    (tmp_path / "operators/caller.py").write_text(CALLER)

    def result_and_cache_hits(value, size):
        (tmp_path / "state/sizes.py").write_text(f"SIZE = {size}\n")
        (tmp_path / "operators/callee.py").write_text(CALLEE.format(value))
        command = [sys.executable, "-B", "-m", "operators.caller"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    found = list(map(result_and_cache_hits, (1, 1, 2, 2), (0, 0, 0, 10)))
    assert found == [["1", "0"], ["1", "1"], ["2", "0"], ["12", "0"]]
