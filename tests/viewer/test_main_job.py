"""Open, look, add a pass, export."""

import numpy as np

from sparsescope.formats import read
from sparsescope.sparse import Block
from sparsescope_resources import EXAMPLES
from tests import nets
from tests.support import SHARED, assert_close, each_shared, needs_shared, saved
from tests.viewer.user import wait_until


def run_main_job(user, source):
    user.open(source)
    user.choose(user.heat.block, "1x16")
    assert user.heat.canvas.figures[0].block == Block(1, 16)
    user.add_pass("sparse-encode")
    user.await_check()
    exported = user.export("out.tflite")
    assert exported.stat().st_size == user.document.preview.size
    assert "outputs identical" in user.message
    assert "outputs identical" in user.window.outcome.check_line.text()
    assert "smaller" in user.window.outcome.size_line.text()
    assert_close(source.read_bytes(), exported.read_bytes(), 0)
    return exported.stat().st_size


def test_main_job(user, tmp_path):
    source = saved(nets.one_fc(bias=None), tmp_path / "mon modèle 模型.tflite")
    assert run_main_job(user, source) < source.stat().st_size / 2


@needs_shared
def test_main_job_on_visual_wake_words(user):
    assert run_main_job(user, SHARED / "corpus/mlperf_vww_96_int8.tflite") <= 175_000


@each_shared("corpus/*.*e")
def test_every_corpus_model_opens_with_no_nodes_overlapping(user, path):
    user.open(path)
    assert user.message == ""
    assert user.window.is_drawn
    assert not user.window.grab().isNull()
    assert not user.overlapping_nodes()


def test_each_example_shows_its_pass_from_the_welcome_view(user):
    for name, example in EXAMPLES.items():
        if example.suggestion is None:
            continue
        user.click(user.window.welcome.examples[name])
        user.click(user.window.banner.action)
        user.await_check()
        assert user.specs == [example.suggestion]
        assert user.document.display.scene.diff.ops
        assert user.assessment.verification.status == "passed"
        user.will_answer("Discard")
        user.press("Ctrl+W")
        assert user.window.welcome.isVisible()


def test_models_and_inputs_can_be_dropped(user, tmp_path):
    user.drop(saved(nets.mlp(), tmp_path / "dropped.tflite"))
    wait_until(lambda: user.window.is_drawn)
    assert "dropped.tflite" in user.window.windowTitle()
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(9, 64)).astype(np.float32))
    user.drop(tmp_path / "x.npy")
    user.add_pass("prune")
    user.await_check()
    assert "from x.npy" in user.window.outcome.check_line.text()
    assert "top-1 agreement" in user.window.outcome.check_line.text()


def test_shuffle_switches_the_target_and_the_format(user):
    user.open(nets.mlp())
    user.add_pass("shuffle")
    assert user.window.menus.toolbar.target.currentText() == "onert"
    assert "as .circle" in user.window.outcome.size_line.text()
    assert not user.export("out.tflite").exists()
    assert "Only a .circle file" in user.message
    assert read(user.export("out.circle")).format == "circle"


def test_a_c_array_is_exported_for_micro_and_opens_again(user):
    user.open(nets.mlp())
    user.add_pass("sparse-encode")
    exported = user.export("out.cc")
    assert "and out.h" in user.message
    user.open(exported)
    assert nets.kinds(user.document.preview.result.source) == nets.kinds(nets.mlp())  # Micro has no DENSIFY
