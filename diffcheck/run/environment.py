"""The environment variables that set how frameworks, compilers and drivers behave."""

import os
import re

_SETTING = re.compile(
    r"(TRITON|TORCH\w*|PYTORCH|ATEN|JAX|XLA|CUDA|CUBLAS\w*|CUDNN|NVIDIA_TF32|PTXAS|HIP|ROCR|HSA|"
    r"OMP|MKL|MKLDNN|OPENBLAS|ONEDNN|DNNL|NPY|NUMBA)_"
)
# Places, which belong to one machine, and what a framework sets for itself.
_INCIDENTAL = re.compile(r"_(DIR|HOME|PATH|ROOT|FILE|VERSION|MODULE_LOADING)$")


def library_settings() -> dict[str, str]:
    names = filter(_SETTING.match, sorted(os.environ))
    return {name: os.environ[name] for name in names if not _INCIDENTAL.search(name)}
