"""The built wheel does the main job outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from sparsescope_resources import EXAMPLES, FOLDER

ROOT = Path(__file__).resolve().parents[1]


def test_the_wheel_does_the_main_job(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    packages = {name.partition("/")[0] for name in names if ".dist-info" not in name}
    assert packages == {"sparsescope", "sparsescope_viewer", "sparsescope_resources"}
    assert {"sparsescope_resources/icons/sparsescope.svg", "sparsescope_resources/sparsescope.desktop"} <= set(names)
    site = tmp_path / "site"
    install = ["install", "--quiet", "--no-deps", "--no-index", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)

    def python(*words):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *words], cwd=tmp_path, env=environment, text=True)

    example = python("-c", "import sparsescope_resources as r; print(r.EXAMPLES['digits'].path)").strip()
    assert Path(example).is_relative_to(site)
    manual = Path(python("-c", "import sparsescope_resources as r; print(r.manual_folder())").strip())
    assert manual.is_relative_to(site)
    assert (manual / "window.md").exists() and (manual / "../screenshots/dark.png").exists()
    python("-m", "sparsescope_viewer", "--example", "digits", "--screenshot", "window.png")
    assert "Wrote small.tflite" in python(
        "-m", "sparsescope", "optimize", example, "-o", "small.tflite", "--auto", "size"
    )
    assert (tmp_path / "small.tflite").stat().st_size < Path(example).stat().st_size / 3
    assert (tmp_path / "window.png").stat().st_size > 20_000


def test_the_resources_are_small():
    assert all(example.path.exists() for example in EXAMPLES.values())
    assert sum(path.stat().st_size for path in FOLDER.rglob("*") if path.is_file()) < 2_000_000
