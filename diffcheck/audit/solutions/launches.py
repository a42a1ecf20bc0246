"""What one call has launched on a GPU, from torch's profiler. Reproducers carry a copy."""

import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_JOINING = re.compile("Synchronize|WaitEvent|EventQuery|StreamQuery")
_CALL, _DELAY = "the call", "the delay"
_DELAY_SIDE, _DELAY_PRODUCTS = 4096, 8


class Launches(NamedTuple):
    own: bool | None  # whether a kernel was launched outside torch's operations; None if unknown
    unjoined: list[str]  # kernels on a stream that the caller's was not made to wait for


def profiled(call: Callable[[], Any], device: str) -> tuple[Any, Launches]:
    import torch
    from torch.profiler import ProfilerActivity, profile, record_function

    square = torch.zeros(_DELAY_SIDE, _DELAY_SIDE, device=device)
    product = square @ square
    torch.cuda.synchronize(device)
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        # A stream that CUDA orders with the caller's by itself has to wait for this.
        with record_function(_DELAY):
            for _ in range(_DELAY_PRODUCTS):
                torch.mm(square, square, out=product)
        with record_function(_CALL):
            result = call()
        torch.cuda.synchronize(device)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(file := Path(folder, "trace.json")))
        return result, launches_in(json.loads(file.read_bytes())["traceEvents"])


def launches_in(events: list[dict[str, Any]]) -> Launches:
    def of(*categories: str) -> list[dict[str, Any]]:
        return [event for event in events if event.get("cat") in categories]

    def inside(event: dict[str, Any], span: dict[str, Any]) -> bool:
        return bool(span["ts"] <= event["ts"] <= span["ts"] + span["dur"])

    spans = {span["name"]: span for span in of("user_annotation")}
    requests = of("cuda_runtime", "cuda_driver")
    by_number = {request["args"].get("correlation"): request for request in requests}
    work = [(w, by_number.get(w["args"].get("correlation"))) for w in of("kernel", "gpu_memcpy")]
    delay, launched = (
        [(each, request) for each, request in work if request and inside(request, spans[name])]
        for name in (_DELAY, _CALL)
    )
    if not delay:
        return Launches(None, [])
    operations = [op for op in of("cpu_op") if op["name"].startswith("aten::")]
    own = any(
        each["cat"] == "kernel" and not any(inside(request, op) for op in operations)
        for each, request in launched
    )
    last = max((each for each, _ in delay), key=lambda each: each["ts"])
    joins = [r["ts"] for r in requests if _JOINING.search(r["name"]) and inside(r, spans[_CALL])]
    unjoined = [
        each["name"]
        for each, request in launched
        if each["args"]["stream"] != last["args"]["stream"]
        and "Graph" not in request["name"]  # a graph's branches are joined at its end
        and all(join < request["ts"] for join in joins)
        and (joins or each["ts"] < last["ts"] + last["dur"])
    ]
    return Launches(own, list(dict.fromkeys(unjoined)))
