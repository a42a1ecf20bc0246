"""Low-bit types, ties and written arguments in reproducers, saved cases and captured tensors."""

import runpy

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

KERNELS = """\
import numpy as np
import torch

import diffcheck
from diffcheck import Array

FIXED = {fixed}


@diffcheck.operator(
    cache=Array("slots 4", dtype="float8_e4m3fn"),
    w=Array("4", dtype="int4x2"),
    dims={{"slots": range(2, 9)}},
    outputs={{"negated": "int4x2"}},
    mutates="cache",
)
def file_store(cache, w):
    cache[0] = w / 8
    return np.clip(-w, -8, 7)


@diffcheck.implementation(file_store, backend="torch")
def store(cache, w):
    values = (torch.stack([w & 15, w >> 4], 1).flatten().int() + 8) % 16 - 8
    cache[0 if FIXED else slice(2)] = (values / 8).to(cache.dtype)
    negated = (-values).clamp(-8, 7) & 15
    return (negated[::2] | negated[1::2] << 4).to(torch.uint8)


def best(keys, payload):
    ids = keys.argmax(-1, keepdim=True)
    return ids, payload.gather(1, ids)


@diffcheck.implementation(best, example=(torch.arange(8.0).view(2, 4).cos(), torch.eye(2, 4) - 0.5))
def choose(keys, payload):
    last = keys.shape[1] - 1 - keys.flip(-1).argmax(-1, keepdim=True)
    ids, taken = best(keys, payload)
    return (ids, taken) if FIXED else (last, taken)
"""


@pytest.mark.slow
def test_reproducers_and_saved_cases_show_the_fault_until_it_is_fixed(project, command_line):
    project.write("low_bit.py", KERNELS.format(fixed=False))
    project.write("pyproject.toml", "[tool.diffcheck]\nexamples = 60\nstop_at_first = true\n")
    project.diffcheck("run", "low_bit.py", "--json", "report.json", status=1)
    failures = [project.results()[name]["failures"][0] for name in ("store", "choose")]
    assert "untouched" in failures[0]["message"] and failures[1]["message"].startswith("out1")
    reproducers = [runpy.run_path(project.folder / each["reproducer"]) for each in failures]
    for fixed in (False, True):
        kernels = {}
        exec(KERNELS.format(fixed=fixed).replace("@diffcheck.impl", "#"), kernels)
        for reproducer, name in zip(reproducers, ("store", "choose"), strict=True):
            assert (reproducer["reproduce"](kernels[name]) is None) == fixed
    assert command_line(f"replay {failures[0]['saved_case']} --in-process") == 1


@pytest.mark.parametrize("suffix", [".safetensors", ".pt", ".npz"])
def test_captured_tensors_keep_their_codes(project, command_line, capsys, suffix):
    name = f"kernels_{suffix[1:]}.py"
    project.write(name, KERNELS.format(fixed=False))
    cache, w = torch.full((2, 4), 0.75).to(torch.float8_e4m3fn), torch.tensor([0x7F, 0x21]).byte()
    path = project.folder / f"captured{suffix}"
    if suffix == ".npz":
        np.savez(path, cache=cache.float().numpy().astype("float8_e4m3fn"), w=w.numpy())
    else:
        (torch.save if suffix == ".pt" else save_file)({"cache": cache, "w": w}, path)
    project.write("pyproject.toml", "[tool.diffcheck]\nshrink_seconds = 0.000001\n")
    assert command_line(f"replay {path.name} {name}::store --in-process --json report.json") == 1
    inputs = project.results()["store"]["failures"][0]["inputs"]
    assert inputs[0].endswith("all 0.75") and inputs[1].endswith("-1, 7, 1, 2")
