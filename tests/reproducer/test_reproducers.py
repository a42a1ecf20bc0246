"""A reproducer finds its kernel again, under the settings that it was checked with."""

import pytest

from diffcheck.reproducer.surroundings import variables_for

CHECK = "diffcheck.check('cumsum', {}, dtypes=['float32'], examples=8, stop_at_first=True)"
HEAD = "import functools, os, sys\nimport numpy as np\nimport diffcheck\n"


def reproducer(project):
    (file,) = project.folder.glob(".diffcheck/reproducers/*.py")
    return file


def test_only_settings_are_written_down(tmp_path, monkeypatch):
    kept = {
        "TRITON_INTERPRET": "1",
        "XLA_FLAGS": "--xla_cpu_enable_fast_math=true",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "MY_MODE": "fast",
        "MAX_TOKENS": "64",
    }
    left_out = {
        "UNRELATED": "1",
        "TRITON_API_KEY": "abc",
        "TRITON_SERVER": "https://me:word@example.invalid",
        "JAX_THING": "9f8a7c6d5e4f3a2b1c0d9e8f",
        "CUDA_VISIBLE_DEVICES": "3",
        "TRITON_CACHE_DIR": "cache",
        "MY_PASSWORD": "swordfish",
        "MY_LOGIN": "x7Gq9-Zk2mP0",
    }
    read = ("MY_MODE", "MAX_TOKENS", "MY_PASSWORD", "MY_LOGIN")
    (file := tmp_path / "kernel.py").write_text("".join(f"os.getenv({n!r})\n" for n in read))
    for name, value in (kept | left_out).items():
        monkeypatch.setenv(name, value)
    written = variables_for([str(file)], {"DECLARED": "a/b", "HF_TOKEN": "abc"})
    assert (kept | {"DECLARED": "a/b"}).items() <= written.items()
    assert not written.keys() & {*left_out, "HF_TOKEN"}


@pytest.mark.slow
def test_variables_and_import_paths_of_the_checking_process(project):
    project.write("elsewhere/flags.py", "import os\nFAST = os.environ.get('FAST_SCAN') == '1'")
    kernel = "import flags\ndef scan(x):\n    return x.cumsum(-1) * (1 + flags.FAST)"
    project.write("kernels.py", kernel)
    prepare = "os.environ['FAST_SCAN'] = '1'\nsys.path.append('elsewhere')\nimport kernels\n"
    project.write("go.py", HEAD + prepare + CHECK.format("kernels.scan"))
    project.run("go.py")
    project.run(reproducer(project), status=1)
    project.write("kernels.py", kernel.replace("1 + flags.FAST", "1"))
    project.run(reproducer(project))


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "if __name__ == '__main__':\n"
        "    def scan(x):\n"
        "        return x.cumsum(-1) + WRONG\n"
        f"    {CHECK.format('scan')}",
        "def main():\n"
        "    for n in (0, 1):\n"
        f"        {CHECK.format('lambda x, *, _=0: x.cumsum(-1) + n * WRONG')}\n"
        "if __name__ == '__main__':\n"
        "    sys.exit(main())",
    ],
    ids=["under the guard", "a closure"],
)
def test_a_kernel_of_a_script(project, script):
    project.write("go.py", HEAD + script.replace("WRONG", "100"))
    project.run("go.py")
    project.run(reproducer(project), status=1)
    project.write("go.py", HEAD + "# fixed\n" + script.replace("WRONG", "0"))
    project.run(reproducer(project))


@pytest.mark.slow
def test_a_kernel_of_a_notebook_is_copied(project):
    cell = HEAD + (
        "SHIFT, WEIGHT = 100, np.ones(1, np.float32)\n"
        "@functools.cache\n"
        "def shift():\n"
        "    return SHIFT\n"
        "def scan(x):\n"
        "    return np.cumsum(x, -1) * WEIGHT[0] + shift()\n"
    )
    cell += CHECK.format("scan")
    entry = (len(cell), None, cell.splitlines(keepends=True), "<cell>")
    keep = f"import linecache; linecache.cache['<cell>'] = {entry!r}"
    project.run("-c", f"{keep}; exec(compile({cell!r}, '<cell>', 'exec'))")
    file = reproducer(project)
    assert "a copy from a notebook" in project.run(file, status=1)
    loader = file.with_suffix(".loader")
    loader.write_text(loader.read_text().replace("return SHIFT", "return 0"))
    project.run(file)


@pytest.mark.slow
def test_an_operator_that_another_module_registers(project):
    pytest.importorskip("torch")
    library = (
        "import torch\n"
        "@torch.library.custom_op('mine::scan', mutates_args=())\n"
        "def scan(x: torch.Tensor) -> torch.Tensor:\n"
        "    return x.cumsum(-1) + 100\n"
    )
    project.write("library.py", library)
    check = CHECK.format("torch.ops.mine.scan.default, backend='torch'")
    project.run("-c", f"import diffcheck, library, torch; {check}")
    project.run(reproducer(project), status=1)
    project.write("library.py", library.replace("100", "0"))
    project.run(reproducer(project))
