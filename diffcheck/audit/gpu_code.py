"""Tells, where there is no GPU, whether a solution needs one or has code that only one runs."""

import ast
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_NO_GPU = re.compile(
    r"not compiled with cuda|cuda_home|nvcc\b.*(not found|no such)|(no such|not found).*\bnvcc\b"
    r"|libcuda|libnv|active drivers|cuda(error| error|_error)|cpu tensor\?|'cpu' backend"
    r"|\bcuda(_runtime|_fp16|_bf16|_runtime_api)?\.h\b|dummy base class|torch\.cuda\.\w+ requires"
    r"|'torch\._c' has no attribute '_cuda"
    r"|(?<![\w/.-])(cuda|gpus?|cpu|nvidia|is_cuda)(?![\w/-]|\.\w)",
    re.IGNORECASE,
)
_GPU_PACKAGES = {"triton", "cupy", "cuda", "pycuda", "cutlass", "tilelang", "cudnn", "nvidia"}
_GPU_PACKAGES |= {"flashinfer", "flash_attn", "deep_gemm", "sgl_kernel", "transformer_engine"}
_MISTAKES = (SyntaxError, NameError)
_NO_TOOLKIT = re.compile(
    r"fatal error: (\w+/)*(cu|nv)\w+\.h|cannot find -l(\w+_)?cu|nvcc: (command )?not found"
)
_CUDA_KERNEL = re.compile(r"__global__ |\w\.cu'")
_GPU_KERNEL = re.compile(rf"{_CUDA_KERNEL.pattern}|cuda_sources|(triton|cuda)\.jit|cute\.kernel")
_NOT_CALLED = re.compile(r"get_inputs|get_init_inputs|main|_?(test|bench).*")
_ASKS_FOR_A_GPU = re.compile(r"(.*\.)?(is_cuda|cuda\.(is_available|device_count)\(\)( > 0)?)")
_HOUSEKEEPING = re.compile(
    r"(\w+ = )?('[\w:]*'|torch\.device\(.*\)|[\w.]+\.(cuda|cpu|contiguous)\(\))|pass"
    r"|(torch\.(cuda\.(synchronize|empty_cache|manual_seed|set_device)|backends\.)|os\.environ).*"
    r"|(print|warnings\.warn)\(.*|(raise|assert)\b.*"
)
_BY_DEVICE = ("register_kernel", "impl", "custom_op")


class GpuBranch(NamedTuple):
    place: str
    is_certain: bool  # the device alone decides it, so no interpreter can have taken it


def is_for_want_of_a_gpu(error: BaseException) -> bool:
    if isinstance(error, _MISTAKES):
        return False
    if isinstance(error, ModuleNotFoundError):
        return str(error.name).partition(".")[0] in _GPU_PACKAGES
    said = str(error)
    if "Error building extension" in said:  # it quotes the source, comments and all
        return lacks_cuda_toolkit(said)
    frames = traceback.extract_tb(error.__traceback__)
    if frames and frames[-1].name == "_get_cuda_arch_flags":  # an IndexError, where nvcc is there
        return True
    if isinstance(error, AssertionError) and frames:
        said += " " + (frames[-1].line or "").partition("#")[0].replace(".", " ")
    return bool(_NO_GPU.search(said))


def lacks_cuda_toolkit(build_log: str) -> bool:
    return bool(_NO_TOOLKIT.search(build_log))


def code_left_unrun(sources: list[Path], ran_own_kernel: bool | None) -> str | None:
    """Where a solution has code that no call on a CPU reaches, if anywhere."""
    for branch in gpu_branches(sources):
        if branch.is_certain or not ran_own_kernel:
            return branch.place
    # An extension may choose between its kernels out of sight.
    files = (file.name for file, tree in _parsed(sources) if _CUDA_KERNEL.search(ast.unparse(tree)))
    return None if ran_own_kernel is False else next(files, None)


def has_gpu_kernel(sources: list[Path]) -> bool:
    return any(_GPU_KERNEL.search(ast.unparse(tree)) for _, tree in _parsed(sources))


def gpu_branches(sources: list[Path]) -> list[GpuBranch]:
    """Where the code goes another way with a GPU, beyond choosing a device or waiting for it."""
    trees, found = list(_parsed(sources)), []
    flags: dict[str, ast.expr] = {}
    for node in (node for _, tree in trees for node in _live_nodes(tree)):
        if isinstance(node, ast.Assign) and _asks_for_the_device(node.value, flags):
            flags[_last_name(node.targets[0])] = node.value
    has_kernel = has_gpu_kernel(sources)
    for file, tree in trees:
        for node in _live_nodes(tree):
            place = f"{file.name}:{getattr(node, 'lineno', 1)}"
            if isinstance(node, (ast.If, ast.IfExp)) and _asks_for_the_device(node.test, flags):
                if not _is_housekeeping(node):
                    found.append(GpuBranch(place, _on_a_cpu(node.test, flags) is not None))
            elif _dispatches_by_device(node):
                found.append(GpuBranch(place, True))
            elif has_kernel and _swallows_errors(node):
                found.append(GpuBranch(place, False))
    return found


def _parsed(sources: list[Path]) -> Iterator[tuple[Path, ast.Module]]:
    for file in sources:
        try:
            yield file, ast.parse(file.read_bytes())
        except (SyntaxError, ValueError, OSError):  # loading it says so
            continue


def _live_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Without the file's own tests and timing."""
    if isinstance(node, ast.FunctionDef) and _NOT_CALLED.fullmatch(node.name):
        return
    if isinstance(node, ast.If) and "__name__ == '__main__'" in ast.unparse(node.test):
        return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _live_nodes(child)


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _asks_for_the_device(test: ast.expr, flags: dict[str, ast.expr]) -> bool:
    if isinstance(test, ast.BoolOp):
        return any(_asks_for_the_device(part, flags) for part in test.values)
    if isinstance(test, ast.UnaryOp):
        return _asks_for_the_device(test.operand, flags)
    if isinstance(test, ast.Call) and _last_name(test.func) in ("all", "any", "bool") and test.args:
        return _asks_for_the_device(getattr(test.args[0], "elt", test.args[0]), flags)
    if _last_name(test) and _last_name(test) in flags:
        return True
    return _on_a_cpu(test, {}) is not None


def _on_a_cpu(test: ast.expr, flags: dict[str, ast.expr]) -> bool | None:
    """The value of a condition without a GPU, or None if more than the device decides it."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            value = _on_a_cpu(operand, flags)
            return None if value is None else not value
        case ast.BoolOp(operator, parts):
            values, decisive = {_on_a_cpu(p, flags) for p in parts}, isinstance(operator, ast.Or)
            return decisive if decisive in values else None if None in values else not decisive
        case ast.Compare(left, [operator], [right]):
            named = set(re.findall(r"'(cuda|cpu)\b", f"{ast.unparse(left)} {ast.unparse(right)}"))
            if len(named) == 1:
                return ("cpu" in named) == isinstance(operator, (ast.Eq, ast.In))
        case ast.Attribute(attr="is_cpu"):
            return True
        case ast.Call(ast.Attribute(attr="startswith"), [ast.Constant("cuda")]):
            return False
    if (name := _last_name(test)) and name in flags:
        return _on_a_cpu(flags[name], {key: value for key, value in flags.items() if key != name})
    return False if _ASKS_FOR_A_GPU.fullmatch(ast.unparse(test)) else None


def _is_housekeeping(node: ast.If | ast.IfExp) -> bool:
    parts = [node.body, node.orelse] if isinstance(node, ast.IfExp) else [*node.body, *node.orelse]
    return all(_HOUSEKEEPING.fullmatch(ast.unparse(part)) for part in parts)


def _dispatches_by_device(node: ast.AST) -> bool:
    keys: list[ast.expr | None] = []
    if isinstance(node, ast.Dict):
        keys += node.keys
    elif isinstance(node, ast.MatchValue):
        keys.append(node.value)
    elif isinstance(node, ast.Call) and _last_name(node.func) in _BY_DEVICE:
        keys += [*node.args, *(keyword.value for keyword in node.keywords)]
    return any(isinstance(key, ast.Constant) and key.value in ("cuda", "CUDA") for key in keys)


def _swallows_errors(node: ast.AST) -> bool:
    if isinstance(node, ast.ExceptHandler):
        return not isinstance(node.body[-1], ast.Raise)
    return isinstance(node, ast.Call) and _last_name(node.func) == "suppress"
