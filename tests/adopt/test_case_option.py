import pytest

from diffcheck.adopt.function import Function
from diffcheck.adopt.search import Search
from diffcheck.errors import UsageError
from diffcheck.settings import Settings
from diffcheck.vary.variation import Variation


@pytest.mark.parametrize("text", ["n=17", '{"rows": "32"}'])
def test_text_that_is_no_case_is_a_usage_error(project, text):
    printed = project.run("-m", "pytest", "--diffcheck-case", text, status=4)
    assert f"--diffcheck-case: {text!r} is no case" in printed
    assert "Traceback" not in printed


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"row": "33"}', "parametrisation '33'"),
        ('{"row": "32", "changes": {"m": 1}}', "parameter 'm'"),
    ],
)
def test_a_case_of_another_test_is_refused_before_a_worker_starts(text, said):
    function = Function("test_a.py::test_a", "test_a.py", {"32": {"n": 32}}, None)
    with pytest.raises(UsageError, match=f"{said}.*--diffcheck-case"):
        Search(None, function, Settings(), Variation.parse(text))
