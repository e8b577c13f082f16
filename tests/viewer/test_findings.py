from sparsescope.passes import Prune
from tests import nets


def test_advice_switches_to_the_target_that_gains_more(user):
    user.open(nets.one_fc("int8-pc", block=(1, 16)))
    card = next(card for card in user.tab(user.space.findings).cards if card.finding.target)
    assert card.fix.text() == "Switch to litert-cpu"
    user.click(card.fix)
    assert (user.window.menus.toolbar.target.currentText(), user.specs) == ("litert-cpu", ["sparse-encode"])
    assert nets.named(user.document.display.scene.after.model, "w0").is_sparse


def test_a_glob_that_matches_nothing_shows_its_error_and_keeps_the_step(user):
    user.open(nets.mlp())
    user.add_pass("prune")
    user.document.pipeline.change_pass(0, Prune(skip=("w11",)))
    user.settle()
    assert user.specs == ["prune:skip=w11"]
    assert "skip=w11 matches no tensor; the nearest names are w1" in user.document.preview.error
    user.press("Ctrl+Z")
    assert (user.specs, bool(user.document.preview.error)) == (["prune"], False)


def test_findings_of_one_kind_are_one_entry_that_unfolds(user):
    user.open(nets.mlp(widths=(64, 64, 64, 64)))
    (card,) = [card for card in user.tab(user.space.findings).cards if card.finding.place == "3 layers"]
    user.click(card.fold)
    assert card.finding.gain == sum(member.finding.gain for member in card.members) > 0
    user.click(card.members[1], user.INSET)
    assert user.document.display.selection.tensor == card.members[1].finding.tensor
