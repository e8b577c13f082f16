"""The ways into a model: its signatures, or its first subgraph."""

from typing import NamedTuple

from sparsescope.model.graph import Model, Signature
from sparsescope.model.tensor import Tensor
from sparsescope.text import dims, printable

Ports = list[tuple[str, Tensor]]


class EntryPoint(NamedTuple):
    """Inputs and outputs pair a name with a tensor. A signature's are sorted by name."""

    signature: str | None
    subgraph: int
    inputs: Ports
    outputs: Ports

    @property
    def label(self) -> str:
        return printable(self.signature or "") or "main"

    def describe_inputs(self) -> str:
        described = (f"{printable(name)} ({t.dtype}, {dims(t.dynamic_shape)})" for name, t in self.inputs)
        return ", ".join(described) or "no input"


def subgraph_entry(model: Model, subgraph: int = 0) -> EntryPoint:
    """A subgraph's own inputs and outputs, in the file's order."""
    graph = model.subgraphs[subgraph]
    inputs, outputs = ([model.tensors[tensor] for tensor in ids] for ids in (graph.inputs, graph.outputs))
    return EntryPoint(None, subgraph, [(t.name, t) for t in inputs], [(t.name, t) for t in outputs])


def stray_output(model: Model, signature: Signature) -> Tensor | None:
    """A tool that rewrote the graph may have left a signature on a tensor that runtimes do not keep."""
    outputs = model.subgraphs[signature.subgraph].outputs
    return next((model.tensors[tensor] for _, tensor in signature.outputs if tensor not in outputs), None)


def entries_of(model: Model) -> list[EntryPoint]:
    """Every sound signature, and the first subgraph unless a signature covers all of its outputs."""
    entries = []
    for signature in model.signatures:
        names = [signature.key, *(name for name, _ in signature.inputs + signature.outputs)]
        if all(name and name.isprintable() for name in names) and not stray_output(model, signature):
            inputs, outputs = (
                [(name or "", model.tensors[tensor]) for name, tensor in sorted(ports)]
                for ports in (signature.inputs, signature.outputs)
            )
            entries.append(EntryPoint(signature.key, signature.subgraph, inputs, outputs))
    covered = {tensor.id for entry in entries for _, tensor in entry.outputs}
    is_covered = bool(entries) and covered.issuperset(model.subgraphs[0].outputs)
    return entries if is_covered else [subgraph_entry(model), *entries]
