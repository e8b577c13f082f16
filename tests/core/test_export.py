"""Whatever goes wrong during an export, any earlier file is intact."""

import errno
import io
import os
import signal
import subprocess
import sys
import zipfile

import pytest

from sparsescope import export
from sparsescope.errors import WriteError
from sparsescope.formats import read
from sparsescope.progress import Cancelled, watched
from tests import nets
from tests.support import apply, assert_close, saved, to_bytes

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX limits and signals")


@pytest.fixture
def model_file(tmp_path):
    return saved(nets.mlp(), tmp_path / "mon modèle 模型.tflite")


def assert_only_the_intact_file(path):
    assert list(path.parent.iterdir()) == [path]
    assert not nets.named(read(path), "w0").is_sparse


def test_the_destination_may_be_the_source_and_keeps_its_mode(model_file):
    model_file.chmod(0o640)
    mode = model_file.stat().st_mode
    done = export.optimize(model_file, model_file, ["sparse-encode"])
    assert (model_file.stat().st_size, model_file.stat().st_mode) == (done.size, mode)
    assert_close(nets.mlp(), model_file.read_bytes())


@posix_only
def test_a_link_is_followed_and_stays_a_link(model_file):
    link = model_file.with_name("link.tflite")
    link.symlink_to(model_file)
    export.optimize(link, link, ["sparse-encode"], verify=False)
    assert link.is_symlink()
    assert nets.named(read(model_file), "w0").is_sparse


def run_export(path, prelude):
    code = f"import sys\n{prelude}\nfrom sparsescope.cli import main\nsys.exit(main())"
    words = ["optimize", path, "-o", path, "--pass", "sparse-encode"]
    # Without -B, a limit on file sizes would leave Python's own caches cut short.
    return subprocess.run([sys.executable, "-B", "-c", code, *words], capture_output=True, text=True, check=False)


@posix_only
def test_a_disk_that_fills_up(model_file):
    done = run_export(model_file, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))")
    assert (done.returncode, "cannot write" in done.stderr) == (2, True)
    assert_only_the_intact_file(model_file)


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_kill_in_the_middle_of_writing(model_file, name):
    prelude = (
        "import os, signal, sparsescope.export as e\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"e.write_image = lambda image, path: (path.write_bytes(b'half'), os.kill(os.getpid(), signal.{name}))"
    )
    done = run_export(model_file, prelude)
    assert done.returncode == (-signal.SIGKILL if name == "SIGKILL" else 130)
    assert "Traceback" not in done.stderr
    assert not nets.named(read(model_file), "w0").is_sparse
    assert name == "SIGKILL" or list(model_file.parent.iterdir()) == [model_file]


def test_a_folder_that_cannot_be_written(model_file, monkeypatch):
    def refuse(*_, **__):  # permissions do not bind root, who runs the tests in CI
        raise PermissionError(errno.EACCES, "Permission denied")

    with pytest.raises(WriteError, match="No such file"):
        export.optimize(model_file, model_file.parent / "absent" / "m.tflite")
    monkeypatch.setattr("pathlib.Path.touch", refuse)
    with pytest.raises(WriteError, match="Permission denied"):
        export.optimize(model_file, model_file, ["sparse-encode"])
    assert_only_the_intact_file(model_file)


def test_cancelling_during_the_check(model_file):
    def cancel_in_the_runtime(status):
        if "LiteRT" in status:
            raise Cancelled

    with pytest.raises(Cancelled), watched(cancel_in_the_runtime):
        export.optimize(model_file, model_file, ["sparse-encode"])
    assert_only_the_intact_file(model_file)


def test_a_damaged_tensor_is_not_exported(tmp_path):
    with pytest.raises(WriteError, match="tensor w0 is damaged"):
        export.optimize(nets.changed(nets.mlp(), "w0", shape=(64, 99)), tmp_path / "m.tflite", verify=False)


@posix_only
def test_an_interrupt_while_measuring_leaves_the_source(model_file):
    prelude = (
        "import sparsescope.runtime.measurement as m\n"
        "def interrupt(*_, **__): raise KeyboardInterrupt\nm.measure = interrupt"
    )
    assert run_export(model_file, prelude).returncode == 130
    assert_only_the_intact_file(model_file)


@posix_only
def test_a_hangup_during_the_check_leaves_nothing_behind(model_file, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path_factory.mktemp("scratch")))
    prelude = (
        "import os, signal, sparsescope.runtime.bench as b\nsignal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        "b.checkpoint = lambda status: 'sample 1 ' in status and os.kill(os.getpid(), signal.SIGHUP)"
    )
    assert run_export(model_file, prelude).returncode == 130
    assert_only_the_intact_file(model_file)
    assert list(scratch.iterdir()) == []


@posix_only
def test_a_reader_that_has_left_does_not_change_the_status(model_file):
    other = saved(apply(nets.mlp(), "prune:sparsity=0.9"), model_file.with_name("other.tflite"))
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "sparsescope", "compare", model_file, other]
    assert subprocess.run(command, stdout=writer, stderr=writer, check=False).returncode == 1
    os.close(writer)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_is_kept(model_file):
    os.chown(model_file, 1234, 567)
    export.optimize(model_file, model_file, verify=False)
    assert (model_file.stat().st_uid, model_file.stat().st_gid) == (1234, 567)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_whose_name_is_not_utf8(model_file):
    folder = model_file.parent / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    assert export.optimize(model_file, folder / "m.tflite", ["sparse-encode"]).verification.status == "passed"


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize(("name", "out"), [("two.tflite", "two.tflite"), ("two.task", "small.task")])
@pytest.mark.parametrize("member", ["a.tflite", "inner.task/c.tflite"])
def test_a_bundle_is_written_back_with_its_other_members(tmp_path, name, out, member):
    dense = to_bytes(nets.mlp())
    members = {"labels é.txt": b"one", "a.tflite": dense, "b.tflite": dense, "inner.task": zipped({"c.tflite": dense})}
    (tmp_path / name).write_bytes(zipped(members))
    export.optimize(read(tmp_path / name, member), tmp_path / out, ["sparse-encode"], verify=False)
    for other in ("a.tflite", "b.tflite", "inner.task/c.tflite"):
        model = read(tmp_path / out, other)
        assert nets.named(model, "w0").is_sparse == (other == member)
        assert (tmp_path / out).read_bytes().index(model.origin.data.tobytes()) % 16 == 0 or "inner" in other
    with zipfile.ZipFile(tmp_path / out) as archive:
        assert (archive.namelist(), archive.read("labels é.txt")) == (list(members), b"one")


def test_a_plain_model_is_no_bundle(model_file):
    with pytest.raises(WriteError, match="only a model from a bundle"):
        export.optimize(model_file, model_file.with_suffix(".task"))


@pytest.mark.parametrize(("name", "cause"), [("out.task", "only a model from a bundle"), ("out.cc", "would replace")])
def test_a_name_that_cannot_be_written_is_refused_before_any_pass_runs(cli, model_file, name, cause):
    model_file.with_name("out.h").write_text("// the firmware's own")
    failing = "densify:only=no_such_layer"
    status, _, complaint = cli("optimize", model_file, "-o", model_file.with_name(name), "--pass", failing)
    assert status == 2 and cause in complaint
    with pytest.raises(WriteError, match=cause):
        export.optimize(model_file, model_file.with_name(name), [failing])


def test_the_outcome_names_the_targets_that_are_lost(cli, model_file):
    words = ["optimize", model_file, "-o", model_file.with_name("out.tflite"), "--no-verify"]
    assert "Target micro ran the source" in cli(*words, "--pass", "sparse-encode")[1]
    assert "ran the source" not in cli(*words, "--pass", "trim-channels")[1]


def test_whoever_chose_micro_hears_nothing_of_other_small_runtimes(cli, model_file):
    words = ["optimize", model_file, "-o", model_file.with_name("out.tflite"), "--no-verify", "--target", "micro"]
    words += ["--pass", "sparse-encode:decode=true"]
    said = cli(*words)[1]
    assert "onert" not in said and said.count("ran the source") == 1 and "Target litert-cpu ran the source" in said
    assert "Target onert ran the source" in cli(*words, "--json")[1]


def test_long_work_reports_progress(cli, model_file, monkeypatch):
    monkeypatch.setattr("sparsescope.cli.terminal._SECONDS_BETWEEN_REPORTS", -1)
    assert "Running in LiteRT with XNNPACK: sample 2 of 16" in cli("compare", model_file, model_file)[2]
