"""A broken plugin is reported, and the others go on."""

import pytest

ENTRY_POINTS = """\
[diffcheck.operators]
lost_operator = no_such_module
[diffcheck.backends]
lost_backend = no_such_module:Backend
hollow_backend = builtins:object
[diffcheck.implementations]
lost_kernels = no_such_module
exiting_kernels = exits
sound_kernels = kernels
"""


@pytest.fixture(autouse=True)
def plugins(project):
    project.write("site/plugins-1.dist-info/METADATA", "Name: plugins\nVersion: 1\n")
    project.write("site/plugins-1.dist-info/entry_points.txt", ENTRY_POINTS)
    project.write("site/exits.py", "import sys\nsys.exit('no driver')")
    project.write_kernels("site/kernels.py", fixed=True)
    project.environment["PYTHONPATH"] = str(project.folder / "site")


@pytest.mark.slow
def test_list_names_each_broken_plugin(project):
    lines = project.diffcheck("list").splitlines()
    broken = " ".join(line for line in lines if "is broken" in line)
    for name in ("lost_operator", "lost_backend", "hollow_backend", "lost_kernels", "no driver"):
        assert name in broken
    assert any("whole" in line and "available" in line for line in lines)


def test_run_goes_on_past_them(project):
    options = ["--op", "softmax", "--backend", "numpy", "--dtype", "fp32", "--examples", 5]
    project.diffcheck("run", *options, "--json", "report.json", status=2)
    statuses = project.statuses()
    assert statuses["whole"] == "passed"
    assert statuses["lost_kernels"] == statuses["exiting_kernels"] == "error"
