"""run.py, with the installing itself left out."""

import ast
import os
import subprocess
import sys
import tomllib

import pytest

import run


@pytest.fixture
def made(tmp_path, monkeypatch):
    """Whether each environment that was made replaced the one before."""
    clears = []

    def create(folder, *, clear, **_):
        clears.append(clear)
        (folder / "pyvenv.cfg").write_text(f"home = /usr/bin\nversion = {sys.version.split()[0]}\n")
        run.PYTHON.touch()

    monkeypatch.setattr(run, "VENV", tmp_path)
    monkeypatch.setattr(run, "PYTHON", tmp_path / "python")
    monkeypatch.setattr(run, "call", lambda *_: None)
    monkeypatch.setattr("venv.create", create)
    run.install("")
    return clears


def test_a_sound_environment_is_kept(made):
    run.install("")
    assert made == [False]


def test_an_environment_of_another_python_is_made_anew(made, capsys):
    (run.VENV / "pyvenv.cfg").write_text("version_info = 3.9.2\n")
    run.install("")
    assert made == [False, True] and ".venv was made by Python 3.9, and this is 3.1" in capsys.readouterr().err


def test_an_environment_whose_python_is_gone_is_made_anew(made, capsys):
    run.PYTHON.unlink()
    run.install("")
    assert made == [False, True] and "no longer there" in capsys.readouterr().err


WITHOUT_INSTALLING = """
import pathlib, sys, run
run.install = run.install_system_packages = lambda *_, **__: None
run.PROGRAMS = pathlib.Path(sys.argv[1])
run.main(["inspect", "a b"])
"""


@pytest.mark.skipif(os.name != "posix", reason="only POSIX has exec")
def test_a_signal_to_it_reaches_the_command(tmp_path):
    (tmp_path / "sparsescope").write_text('#!/bin/sh\necho "$$ $2"\n')
    (tmp_path / "sparsescope").chmod(0o755)
    words = [sys.executable, "-c", WITHOUT_INSTALLING, tmp_path]
    with subprocess.Popen(words, cwd=run.ROOT, stdout=subprocess.PIPE, text=True) as started:
        assert started.stdout.read() == f"{started.pid} a b\n"


def test_an_old_python_gets_as_far_as_the_message():
    """RHEL 8's python3 is 3.6."""
    assert ast.parse((run.ROOT / "run.py").read_text("utf-8"), feature_version=(3, 6)).body


def test_it_takes_the_pythons_that_the_package_does():
    project = tomllib.loads((run.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    too_new = 3, run.NEWEST[1] + 1
    assert project["requires-python"] == f">={run.dotted(run.OLDEST)},<{run.dotted(too_new)}"
    run.require_supported(run.NEWEST)
    with pytest.raises(SystemExit, match="LiteRT has no wheel"):
        run.require_supported(too_new)
    with pytest.raises(SystemExit, match=r"this is 3\.10\. "):
        run.require_supported((3, 10))
