"""Reports from pytest are complete, whichever process or machine ran the checks."""

import socket
from xml.etree import ElementTree

import pytest

MARKUP = "<script>alert(1)</script>"
RAISING = f"""
@diffcheck.implementation("softmax", dtypes=["float32"], name="<b>raises")
def raises(x):
    raise ValueError("{MARKUP} \\x00 \\udc80")
"""
SOCKET_WORKER = """\
import socket, sys
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver

socketserver.execmodel = get_execmodel("main_thread_only")
socketserver.startserver(socket.socket(fileno=int(sys.argv[1])), loop=False)
"""


def check_reports(project, *options):
    reports = ["--diffcheck-json=report.json", "--diffcheck-html=report.html", "--junitxml=j.xml"]
    printed = project.run("-m", "pytest", "--diffcheck-examples=30", *reports, *options, status=1)

    assert project.statuses() == {"whole": "passed", "short": "failed", "<b>raises": "failed"}
    assert "2 failed, 1 passed (" in printed.partition("= diffcheck =")[2]
    page = (project.folder / "report.html").read_text()
    assert all(name in page for name in ("whole", "short", "&lt;b&gt;raises", "&lt;script&gt;"))
    assert MARKUP not in page
    case = ElementTree.parse(project.folder / "j.xml").find(".//*[@name='short[float32]']")
    assert "def reproduce(" in case.find(".//*[@name='reproducer_source']").get("value")
    (failure,) = project.results()["short"]["failures"]
    assert failure["shapes"] == {"x": [1, 41]}
    return project.folder / failure["reproducer"]


@pytest.fixture(autouse=True)
def suite(project):
    path = project.write_kernels("test_kernels.py")
    path.write_text(path.read_text() + RAISING)


@pytest.mark.slow
def test_reports_without_xdist(project):
    assert check_reports(project).is_file()


@pytest.mark.slow
def test_xdist_socket_worker_sends_reports_and_reproducers_back(project, tmp_path_factory):
    remote = type(project)(tmp_path_factory.mktemp("remote"))
    tests = remote.folder / "test_kernels.py"
    tests.write_text((project.folder / tests.name).read_text())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        worker = remote.start("-c", SOCKET_WORKER, descriptor, pass_fds=[descriptor])
    with worker:
        try:
            gateway = f"socket=127.0.0.1:{port}//chdir={remote.folder}"
            reproducer = check_reports(project, "--dist=load", "--tx", gateway)
        finally:
            worker.kill()
    assert list(remote.folder.glob(".diffcheck/failures/*")), "the checks ran somewhere else"
    assert reproducer.resolve().is_relative_to(project.folder.resolve())
    assert reproducer.with_suffix(".npz").is_file()
    tests.unlink()
    project.run(reproducer, status=1)


def test_an_interrupted_run_has_its_report_before_other_plugins_finish(inner):
    inner.write("""
        def test_first(): assert check("right")
        def test_stopped(): raise KeyboardInterrupt
    """)
    (inner.folder / "conftest.py").write_text(
        "import shutil\ndef pytest_sessionfinish(): shutil.copy('report.json', 'early.json')\n"
    )
    assert inner.run("test_own.py", "--diffcheck-json=report.json") == pytest.ExitCode.INTERRUPTED
    assert [result["status"] for result in inner.read("early.json")["results"]] == ["passed"]
