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
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if _SETTING.match(name) and not _INCIDENTAL.search(name)
    }
