"""Wrong use gives one message, with the nearest valid name, and exit status 2."""

import pytest

PLAIN = "def kernel(x): return x\ndef two(x, y): return x\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run plain.py::kernel --op sofmax", "Did you mean 'softmax'?"),
        ("run plain.py::kernel --op softmax --backend nunpy", "Did you mean 'numpy'?"),
        ("run plain.py::kernel --op softmax --dtype flaot16", "Did you mean 'float16'?"),
        ("run plain.py::kernel --op softmax --budget quik", "Did you mean 'quick'?"),
        ("run plain.py::kernel --op softmax --examples 0", "above 0"),
        ("run plain.py::kernl --op softmax", "Did you mean 'kernel'?"),
        ("run plain.py::two --op softmax", "two(x, y) does not fit softmax"),
        ("run plain.py::kernel", "--op"),
        ("run plain.py", "declares no implementation"),
        ("run plane.py", "Did you mean 'plain.py'?"),
        ("run --exmaples 3", "Did you mean '--examples'?"),
        ("run -n many", "number of processes"),
        ("replya case.npz", "Did you mean 'replay'?"),
    ],
)
def test_command_line(project, refusal, command, message):
    project.write("plain.py", PLAIN)
    assert message in refusal(command)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('dims={"nn": 3}', "Did you mean 'n'?"),
        ('dims={"n": []}', "the domain is empty"),
        ('dims={"n": 0}', "the domain is empty"),
        ('dims={"n": lambda batch: []}', "the domain is empty"),
        ('dims={"n": 2**30}', "the domain is too large"),
        ('dtype="half"', "Did you mean 'dtypes'?"),
        ('layouts=["contigous"]', "Did you mean 'contiguous'?"),
        ('allow=["tf23"]', "Did you mean 'tf32'?"),
        ("tolerance=1e-3", "(rtol, atol)"),
    ],
)
def test_declaration(project, refusal, options, message):
    decorator = f'@diffcheck.implementation("softmax", {options})'
    project.write("declared.py", f"import diffcheck\n{decorator}\n{PLAIN}")
    printed = refusal("run declared.py")
    assert message in printed
    assert "declared.py:2" in printed


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_framework", "no_such_framework"),
        ("def kernel(x:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_file_that_fails_to_import(project, refusal, source, cause):
    project.write("broken.py", source)
    printed = refusal("run broken.py")
    assert "cannot import broken.py" in printed
    assert cause in printed


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[tool.diffcheck]\nexmaples = 3", "Did you mean 'examples'?"),
        ("[tool.diffcheck]\nexamples = 'many'", "must be of type int"),
        ("[tool.diffcheck]\nbudget = 'through'", "Did you mean 'thorough'?"),
        ("[tool.diffcheck", "line 1"),
        ("[tool]\ndiffcheck = 3", "table"),
    ],
)
def test_settings(project, refusal, table, message):
    project.write("plain.py", PLAIN)
    project.write("pyproject.toml", f"{table}\n")
    printed = refusal("run plain.py::kernel --op softmax")
    assert "pyproject.toml" in printed
    assert message in printed
