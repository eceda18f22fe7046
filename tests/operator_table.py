"""Writes docs/reference/operators.md from the registry and ONNX's schemas: `make operators`."""

import textwrap
import tomllib
from pathlib import Path

from onnx import defs

from anyshape.frontends.onnx import functions, registry

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference" / "operators.md"
KINDS = {
    "unsupported": "raises `Unsupported`",
    "random": "runs; shape and dtype match",
    "disputed": "runs; shape and dtype match",
}

TEXT = """\
# ONNX operators

<!-- Written by `make operators`. Edit tests/operator_table.py, not this page. -->

A model that needs any other operator is refused with one `Unsupported` error that lists them all.
Opsets go up to {newest}. A number is the first opset that is read, where the operator is older than that.

{supported}

**Not supported:** {missing}.

## Conformance

`make conformance` runs ONNX's node tests through compiled code, at their own tolerances: as shipped, and with
every extent erased. With onnx 1.24, 2,206 of 2,228 (99.0%) pass in each mode. These are the rest:

| Tests | What happens | Why |
|---:|---|---|
{exceptions}
"""


def _first_opsets():
    """For each operator: the first opset that has it, and the first that a function or its schema's body reads."""
    defined, read = {}, {key: min(versions) for key, versions in registry.registered().items()}
    for schema in defs.get_all_schemas_with_history():
        key, since = (schema.domain, schema.name), schema.since_version
        defined[key] = min(since, defined.get(key, since))
        if functions.has_body(schema):
            read[key] = min(since, read.get(key, since))
    return defined, read


def render():
    (defined, read), domains = _first_opsets(), {}
    for (domain, name), since in sorted(read.items()):
        is_late = since > defined.get((domain, name), since)
        domains.setdefault(domain or "ai.onnx", []).append(f"{name}\N{NO-BREAK SPACE}({since})" if is_late else name)
    listed = tomllib.loads((ROOT / "suites" / "conformance" / "unsupported.toml").read_text())
    return TEXT.format(
        newest=registry.NEWEST_OPSET,
        exceptions="\n".join(
            f"| {len(group['tests'])} | {KINDS[kind]} | {group['reason']} |"
            for kind in listed
            for group in listed[kind]
        ),
        supported="\n\n".join(
            textwrap.fill(f"**{domain}:** {', '.join(names)}.", 120) for domain, names in domains.items()
        ),
        missing=", ".join(".".join(filter(None, key)) for key in sorted(defined.keys() - read.keys())),
    )


if __name__ == "__main__":
    PAGE.write_text(render())
