"""A family of pipelines from gentle to harsh, in which each step is the one that harms least for what it saves."""

import glob
import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparsescope.analysis.names import names_of
from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.layer import Layer, layer_of, why_not_fitted
from sparsescope.fitting.sensitivity import Outlook, grid_harms, remembered
from sparsescope.model.weights import weights_of
from sparsescope.passes import Pass, Prune, Quantize, SparseEncode, TrimChannels
from sparsescope.passes.prune import CHANNELS
from sparsescope.passes.quantize import int4_grids
from sparsescope.solvers.budget import cheapest_steps
from sparsescope.solvers.grids import Grid
from sparsescope.targets import Target

# A layer becomes int4 only if its share of the allowance is at most this many times its share of the weights.
_DEAREST = 15


class Plan(NamedTuple):
    """`harm` is the divergence that the surveys foresee, beyond that of the ladder's gentlest plan."""

    passes: tuple[Pass, ...]
    harm: float
    pruned: float = 0.0


class Ladder:
    """Prunes as `prune` does and stores as `storage` does, each as far as an allowance of harm goes."""

    def __init__(self, calibration: Calibration, target: Target, prune: Prune, storage: Quantize | None) -> None:
        self._calibration, self._target, self._prune, self.storage = calibration, target, prune, storage

    @cached_property
    def outlook(self) -> Outlook:
        return self._prune.outlook(self._calibration, self._target)

    @cached_property
    def int4_layers(self) -> dict[int, Grid]:
        """By op, those that could be int4."""
        if self.storage is None or self.storage.weights != "int4":
            return {}
        return {
            op: grid for op, grid in int4_grids(self._calibration.model, self._target, self.storage).items() if grid
        }

    @cached_property
    def int4_harms(self) -> dict[int, float]:
        """By op, for those of them that can be fitted. The others stay int8."""
        calibration, model = self._calibration, self._calibration.model
        grids: dict[Layer, Grid] = {}
        for op, grid in self.int4_layers.items():
            if (layer := layer_of(model, model.ops[op])) and not why_not_fitted(layer, calibration.subgraph):
                grids[layer] = grid
        key = "int4", *((layer.op.id, grid.per_output) for layer, grid in grids.items())
        return remembered(calibration, key, lambda: grid_harms(calibration, grids)) if grids else {}

    def weights_in(self, op: int) -> int:
        model = self._calibration.model
        weight = weights_of(model).of(model.ops[op], 1)
        return weight.tensor.elements if weight else 0

    @property
    def gentlest(self) -> Plan:
        return Plan(self._passes(0, set()), 0)

    def plan(self, allowance: float, most_pruned: float = 1.0) -> Plan:
        """A layer whose step is too dear is passed over for later ones. Pruning stops at its first such step."""
        outlook, layers = self.outlook, list(self.int4_harms)
        all_weights = sum(w.tensor.elements for w in weights_of(self._calibration.model) if w.is_filter)
        harms = [outlook.harms, *(np.array([0, self.int4_harms[op]]) for op in layers)]
        # A weight that goes saves as much as one that goes from 8 bits to 4, since most will have only 4 by then.
        savings = [outlook.shares * all_weights, *(np.array([0, self.weights_in(op)]) for op in layers)]
        levels, spent = [0] * len(harms), 0.0
        for curve in cheapest_steps(harms, savings).tolist():
            added = float(harms[curve][levels[curve] + 1] - harms[curve][levels[curve]])
            if curve:
                is_wanted = added <= _DEAREST * allowance * savings[curve][1] / all_weights
            else:
                is_wanted = outlook.shares[levels[0] + 1] <= most_pruned
            if is_wanted and spent + added <= allowance:
                levels[curve] += 1
                spent += added
        narrowed = {op for op, level in zip(layers, levels[1:], strict=True) if level}
        share = float(outlook.shares[levels[0]])
        return Plan(self._passes(share, narrowed), spent, share)

    def _passes(self, share: float, narrowed: set[int]) -> tuple[Pass, ...]:
        # Rounded down, since pruning takes the first step that reaches the share.
        prune = replace(self._prune, sparsity=math.floor(share * 1000) / 1000)
        storing = (self._storage(self.storage, narrowed),) if self.storage else ()
        if not prune.sparsity:
            return storing
        return (
            (prune, TrimChannels(), *storing)
            if prune.pattern == CHANNELS
            else (prune, *storing, SparseEncode(hybrid=True))
        )

    def _storage(self, storage: Quantize, narrowed: set[int]) -> Quantize:
        if storage.weights != "int4" or not narrowed:
            return replace(storage, weights="int8") if storage.weights == "int4" else storage
        model = self._calibration.model
        kept = (names_of(model).op(model.ops[op]) for op in self.int4_layers if op not in narrowed)
        return replace(storage, keep_int8=tuple(map(glob.escape, kept)))
