"""All that `inspect` says of a model, as the JSON that docs/reference/cli.md describes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from anyshape.dims import MAX_EXTENT, TRUE, Dim
from anyshape.formats.artifact import Artifact, WeightPool
from anyshape.runtime import model as loading
from anyshape.runtime.signature import Port, Signature

FORMAT = 1
_NODES_SHOWN = 3


class Report(NamedTuple):
    """Of one method."""

    signature: Signature
    json: dict[str, Any]


class Reports(NamedTuple):
    """Of the methods that were asked for, the main one first. `weights_bytes` is what all of them store together."""

    methods: dict[str, Report]
    left_out: Mapping[str, str]
    weights_bytes: int
    files: Mapping[str, int]

    @property
    def json(self) -> dict[str, Any]:
        """The first method's, with what tells each method from the others."""
        methods = [
            {"name": name, "signature": report.json["signature"], "targets": report.json["targets"]}
            for name, report in self.methods.items()
        ]
        shared = {"left_out": dict(self.left_out), "weights_bytes": self.weights_bytes, "files": dict(self.files)}
        return next(iter(self.methods.values())).json | shared | {"methods": methods}


def of_artifact(path: str, method: str | None) -> Reports:
    artifact = Artifact.open(path)
    artifact.verify()
    return _of_opened(artifact, method)


def of_model(model: loading.Model) -> Report:
    """With only the target that the model runs."""
    (report,) = _of_opened(model._artifact, model._entry["name"]).methods.values()
    running = [target for target in report.json["targets"] if target["name"] == model.target]
    return Report(report.signature, report.json | {"targets": running})


def _of_opened(artifact: Artifact, method: str | None) -> Reports:
    reports, weights = {}, {}
    for name in artifact.methods if method is None else [method]:
        entry = artifact.method(name)
        description = artifact.json(entry["description"], "description")
        targets = []
        for v in entry["variants"]:
            launches = artifact.json(v["launches"], "launches")
            target = _target(v["target"], v["features"], v["library"]["size"], launches, description)
            targets.append(target | {"weights_bytes": v.get("weights_bytes", v["weights"]["size"])})
            weights[v["weights"]["offset"]] = v["weights"]["size"]
        reports[name] = _report("artifact", loading.signature_of(artifact, name), description, targets)
    files = {name: section["size"] for name, section in artifact.files.items()}
    return Reports(reports, artifact.left_out, sum(weights.values()), files)


def of_source(source: str, options: Mapping[str, Any], target: str | None) -> Reports:
    """Everything but the machine code."""
    from anyshape.analysis.contract import signature_of
    from anyshape.compilation import Compilation, Options
    from anyshape.plan.cost_summary import cost_summary

    with Compilation(source, Options(**options, target=target or "host")) as compilation:
        module, targets = compilation.optimize_methods(), compilation.targets()
        reports, pool = {}, WeightPool()
        for name, graph in module.graphs.items():
            with compilation.within(name):
                emitted = {each.name: compilation.emit(graph, each) for each in targets}
            description = compilation.description(graph, emitted)
            described = [
                _target(each.name, sorted(each.features), None, code.launches, description)
                | {"weights_bytes": pool.add(code.weights()).listed_bytes}
                for each, code in zip(targets, emitted.values(), strict=True)
            ]
            signature = dataclasses.replace(
                signature_of(graph), cost_summary=cost_summary(emitted[targets[0].name].plan)
            )
            reports[name] = _report("source", signature, description, described)
        return Reports(reports, module.left_out, sum(map(len, pool.take())), {})


def _target(
    name: str, features: Sequence[str], code_bytes: int | None, launches: Sequence[Any], description: Mapping[str, Any]
) -> dict[str, Any]:
    plan = description.get("plans", {}).get(name, {"text": "", "weights": []})
    return {
        "name": name,
        "features": list(features),
        "runs_on": plan.get("runs_on"),
        "code_bytes": code_bytes,
        "slow_paths": plan.get("slow_paths"),
        "strict": description.get("strict", False),
        "weights": plan["weights"],
        "kernels": [{"number": i, "kind": k["name"], "nodes": k["origins"]} for i, k in enumerate(launches)],
        "plan": plan["text"].splitlines(),
    }


def all_of(nodes: Sequence[str]) -> str:
    """A kernel's source nodes."""
    return ", ".join(nodes) or "(a copy)"


def some_of(nodes: Sequence[str]) -> str:
    more = f" and {len(nodes) - _NODES_SHOWN} more" if len(nodes) > _NODES_SHOWN else ""
    return ", ".join(nodes[:_NODES_SHOWN]) + more or "a node with no name"


def _extent(e: Dim) -> int | str:
    return str(e) if e.value is None else e.value


def _port(port: Port) -> dict[str, Any]:
    return {"name": port.name, "dtype": port.dtype.label, "shape": list(map(_extent, port.shape))}


def _report(kind: str, signature: Signature, description: Mapping[str, Any], targets: list[Any]) -> Report:
    contract = {
        "inputs": list(map(_port, signature.inputs)),
        "outputs": list(map(_port, signature.outputs)),
        "state": dict(signature.state),
        "state_read": list(signature.reads),
        "state_written": dict(signature.writes),
        "dimensions": [
            {"name": s.name, "min": s.lo, "max": s.hi if s.hi < MAX_EXTENT else None}
            for s in signature.dimensions.values()
        ],
        "requirements": [
            {
                "holds": str(c.holds),
                "when": None if c.when is TRUE else str(c.when),
                "node": c.origin,
                "reason": "".join(map(str, c.reason)),
                "depends_on_values": c.from_data or c.when.from_data,
            }
            for c in signature.stated
        ],
        "from_data": [
            {"name": s.name, "meaning": s.meaning, "at_most": None if s.at_most is None else _extent(s.at_most)}
            for s in signature.from_data
        ],
    }
    about = {key: description[key] for key in ("compiler", "source", "assume_valid", "metadata")}
    about["quantization"] = description.get("quantization")
    return Report(signature, {"format": FORMAT, "kind": kind, **about, "signature": contract, "targets": targets})
