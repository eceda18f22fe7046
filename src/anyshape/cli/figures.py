"""Sizes and costs, as the commands print them."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape.runtime.costs import Cost

_MEMORY = 1024, ("bytes", "KiB", "MiB", "GiB", "TiB")


def _scaled(number: int, base: int, units: Sequence[str]) -> str:
    power = next((p for p in reversed(range(len(units))) if number >= base**p), 0)
    return f"{number / base**power:.1f} {units[power]}" if power else f"{number} {units[0]}"


def in_bytes(number: int) -> str:
    return _scaled(number, *_MEMORY)


def cost_rows(cost: Cost) -> list[tuple[str, str]]:
    def figure(number: int | None, base: int, units: Sequence[str]) -> str:
        if number is None:
            return "no bound is known"
        rounded = f" ({_scaled(number, base, units)})" if number >= base else ""
        return f"{'' if cost.exact else 'at most '}{number} {units[0]}{rounded}"

    return [
        ("workspace", figure(cost.workspace_bytes, *_MEMORY)),
        ("outputs", figure(cost.output_bytes, *_MEMORY)),
        ("arithmetic", figure(cost.flops, 1000, ("FLOPs", "kFLOPs", "MFLOPs", "GFLOPs", "TFLOPs"))),
    ]
