"""Sets Sparsescope up in .venv and starts it. It needs nothing but Python 3.11 to 3.14.

python3 run.py              open the window on an example
python3 run.py test [ARGS]  run the linters and the tests; ARGS go to pytest alone
python3 run.py ARGS         run `sparsescope ARGS`
"""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / ("python.exe" if os.name == "nt" else "python")
OLDEST, NEWEST = (3, 11), (3, 14)


def call(*command: object, folder: Path = ROOT) -> None:
    status = subprocess.call([str(word) for word in command], cwd=folder)
    if status:
        sys.exit(status)


def hand_over(program: Path, words: "list[str]") -> None:
    """Leaves signals to the program, which clears its drafts and child processes when it is stopped."""
    if os.name == "posix":
        os.execv(program, [str(program), *words])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no exec, and sends Ctrl+C to both processes
    call(program, *words, folder=Path.cwd())


def install_system_packages(*, for_window: bool) -> None:
    sys.path.insert(0, str(ROOT / "viewer"))
    from sparsescope_viewer.system import install_advice, missing_packages

    packages = missing_packages(for_window=for_window) + ([] if find_spec("ensurepip") else ["python3-venv"])
    if not packages:
        return
    if sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(f"Some system packages are missing. {install_advice(packages)}\nThen run this command again.")
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    call("apt-get", "update", "-qq")
    call("apt-get", "install", "-y", "-qq", "--no-install-recommends", *packages)


def dotted(version: "tuple[int, int]") -> str:
    return ".".join(map(str, version))


def require_supported(version: "tuple[int, int]") -> None:
    if not OLDEST <= version <= NEWEST:
        cause = ", for which LiteRT has no wheel" if version > NEWEST else ""
        sys.exit(
            f"Sparsescope needs Python {dotted(OLDEST)} to {dotted(NEWEST)}, and this is {dotted(version)}{cause}. "
            f"Name another, as in `python{dotted(NEWEST)} run.py`."
        )


def why_unusable() -> str:
    """What is the matter with an existing .venv, whose packages suit only the Python that made it."""
    settings = VENV / "pyvenv.cfg"
    if not settings.exists():
        return ""
    maker = re.search(r"^version\w* *= *(\d+\.\d+)", settings.read_text("utf-8", "replace"), re.MULTILINE)
    if maker and maker[1] != dotted(sys.version_info[:2]):
        return f"was made by Python {maker[1]}, and this is {dotted(sys.version_info[:2])}"
    return "" if PYTHON.exists() else "was made by a Python that is no longer there"


def install(extras: str) -> None:
    """Once for each version of pyproject.toml and of Python, and each place of the checkout."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = VENV / f"installed{extras}"
    problem = why_unusable()
    if problem:
        if VENV.is_symlink():  # what it points to is not ours to clear
            sys.exit(f".venv {problem}. Remove that link, and run this command again.")
        print(f".venv {problem}, so it is made anew.", file=sys.stderr)
    elif stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing into .venv; this takes a minute, once.", file=sys.stderr, flush=True)
    venv.create(VENV.resolve(), clear=bool(problem), symlinks=os.name != "nt", with_pip=True)
    call(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".{extras}")
    call(PYTHON, "-m", "compileall", "-q", "core", "viewer", "resources")  # as pip does for a wheel
    stamp.write_text(wanted)


def main(words: "list[str]") -> None:
    require_supported(sys.version_info[:2])
    is_test = words[:1] == ["test"]
    install_system_packages(for_window=not is_test and (not words or bool(os.environ.get("DISPLAY"))))
    install("[dev,micro,onert]" if is_test else "")
    if not is_test:
        hand_over(PROGRAMS / "sparsescope", words or ["--example", "digits"])
        return
    if len(words) == 1:
        call(PROGRAMS / "ruff", "check", ".")
        call(PROGRAMS / "ruff", "format", "--check", ".")
        call(PROGRAMS / "mypy")
        call(PROGRAMS / "lint-imports")
    call(PYTHON, "-m", "pytest", "-q", *(words[1:] or ["--numprocesses", "auto", "--maxprocesses", "4"]))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
