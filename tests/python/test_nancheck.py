"""nancheck reads a real PyTorch's operators, and its real scan runs on the stand-in GPU."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from conftest import BINARY, HERE, STAND_IN, Gpuwhy

NANS = (HERE.parents[1] / "workloads/nans.py").read_text().splitlines()
# The operator, the pass, the module and the tensor.
PLANTED = {
    "overflow": ("aten::matmul", "forward", "Scores_0", "float16[32, 32]"),
    "masked_row": ("aten::softmax", "forward", "Scores_0", "bfloat16[32, 32]"),
    "log_zero": ("aten::log", "forward", None, "float32[32, 10]"),
    "sqrt_zero": ("SqrtBackward0", "backward", None, "float32[32]"),
    "clean_masks": None,
    "clean_scaler": None,
}


def test_each_planted_nan_is_named_and_intended_ones_are_not(torch_python, stand_in, tmp_path):
    for source, name in [("sanitizer.c", "libsanitizer-public.so"), ("torch_cuda.c", "libtorch_cuda.so")]:
        flags = ["-O1", "-shared", "-fPIC", "-fno-strict-aliasing"]
        subprocess.run(["cc", *flags, STAND_IN / source, "-o", tmp_path / name], check=True)

    def errors_of(case):
        (tmp_path / case).mkdir()
        gpuwhy = Gpuwhy(tmp_path / case, stand_in)
        tools = ["--sanitizer", tmp_path / "libsanitizer-public.so", "--ptxas", "/bin/true"]
        command = [BINARY, "check", "--tool", "nancheck", "-o", gpuwhy.recording, *tools, "--", torch_python, "-B"]
        command += [HERE / "programs/as_if_on_gpu.py", tmp_path, case]
        done = subprocess.run(command, env=gpuwhy.environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == bool(PLANTED[case]), done.stderr
        keys = ["kind", "step", "line", "operator", "pass", "module", "tensor"]
        return [tuple(error[key] for key in keys) for error in gpuwhy.json("report")["errors"]]

    def expected(case):
        lines = [number for number, line in enumerate(NANS, 1) if line.endswith(f"# BUG {case}")]
        return [("nan", 4, line, *PLANTED[case]) for line in lines]

    with ThreadPoolExecutor(2) as pool:
        assert dict(zip(PLANTED, pool.map(errors_of, PLANTED), strict=True)) == {it: expected(it) for it in PLANTED}
