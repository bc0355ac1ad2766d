"""The command as a process: its streams, signals and children."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.nets import Net
from tests.runtime import troubles

pytestmark = troubles.needs_proc
SINGLE = "optimize in/a.tflite -o out/a.tflite"
BATCH = "optimize in -o out"


def heed_signals():
    """A test run in the background, or under nohup, would hand down that they are ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def start(tmp_path, pytestconfig):
    """Starts the command in a session of its own, with a shell's words around it."""
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
    (tmp_path / "in/a.tflite").write_bytes(troubles.healthy())
    (tmp_path / "out/a.tflite").write_text("as it was")
    started = []

    def start(line, before="", **streams):
        process = subprocess.Popen(
            ["sh", "-c", f'{before}\nexec "$0" -m tflite_post {line}', sys.executable],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(pytestconfig.rootpath), "TERM": "xterm"},
            start_new_session=True,
            preexec_fn=heed_signals,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with suppress(ProcessLookupError), process:
            os.killpg(process.pid, signal.SIGKILL)


def finish(process):
    report, errors = process.communicate(timeout=60)
    return process.returncode, (report or "") + (errors or "")


def is_untouched(tmp_path):
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    return files == {"a.tflite": b"as it was"}


@pytest.mark.parametrize("line", ["--help", "--version", "optimize --help"])
def test_help_imports_nothing_heavy(start, line):
    status, text = finish(start(line, "export PYTHONPROFILEIMPORTTIME=1"))
    assert status == 0
    assert "tflite_post.cli.arguments" in text
    assert not any(name in text for name in ("numpy", "ai_edge_litert", "rich"))


@pytest.mark.parametrize(
    ("line", "status"), [("--help", 0), (BATCH, 0), ("compare in/a.tflite in/b.tflite", 1)]
)
def test_a_reader_that_has_left_changes_neither_work_nor_status(start, tmp_path, line, status):
    net = Net()
    for name in "bcde":
        (tmp_path / f"in/{name}.tflite").write_bytes(net.bytes(net.abs(net.x)))
    reader, writer = os.pipe()
    os.close(reader)
    assert finish(start(line, stdout=writer)) == (status, "")
    os.close(writer)
    assert len(os.listdir(tmp_path / "out")) == (5 if line == BATCH else 1)


def test_works_with_all_streams_closed(start, tmp_path):
    assert finish(start(f"{SINGLE} <&- >&- 2>&-")) == (0, "")
    assert not is_untouched(tmp_path)


def test_says_so_if_the_report_is_lost(start):
    status, text = finish(start("rules >/dev/full"))
    assert status == 1
    assert text.startswith("error: the work is done, but its report could not be printed")


@pytest.mark.parametrize("line", [SINGLE, BATCH])
def test_a_full_disk_leaves_no_trace(start, tmp_path, line):
    status, text = finish(start(f"{line} --no-validate", "ulimit -f 1"))
    assert (status, "cannot write" in text) == (1, True)
    assert is_untouched(tmp_path)


@pytest.mark.parametrize("line", [SINGLE, BATCH])
@pytest.mark.parametrize(
    ("victim", "name", "status", "message"),
    [
        ("group", "SIGINT", 130, "error: interrupted.\n"),
        ("command", "SIGTERM", 130, "error: interrupted.\n"),
        ("command", "SIGHUP", 130, "error: interrupted.\n"),
        ("command", "SIGKILL", -9, ""),
        ("child", "SIGKILL", 1, "was killed"),
    ],
)
def test_an_ended_run_leaves_no_file_or_process(
    start, tmp_path, line, victim, name, status, message
):
    (tmp_path / "in/a.tflite").write_bytes(troubles.endless())
    process = start(f"{line} --timeout 600")
    troubles.interpreting(process.pid)
    child = next(
        p for p, parent in troubles.processes(process.pid).items() if parent == process.pid
    )
    targets = {"group": -process.pid, "command": process.pid, "child": child}
    os.kill(targets[victim], signal.Signals[name])
    found, text = finish(process)
    assert (found, message in text, "Traceback" in text) == (status, True, False)
    troubles.wait_until(lambda: not troubles.processes(process.pid))
    assert is_untouched(tmp_path)


def test_a_long_run_shows_a_bar_and_gives_the_cursor_back(start, tmp_path):
    (tmp_path / "in/a.tflite").write_bytes(troubles.endless())
    screen, terminal = pty.openpty()
    process, shown = start(f"{SINGLE} --timeout 30", stdout=terminal, stderr=terminal), b""
    os.close(terminal)
    while b"Optimizing" not in shown:
        shown += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    with suppress(OSError):  # how a terminal ends
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert shown.rindex(b"\x1b[?25l") < shown.rindex(b"\x1b[?25h") < shown.rindex(b"interrupted.")
