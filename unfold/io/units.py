"""Times and lengths with SI prefixes."""

import re

_PREFIXES = {"": 1.0, "m": 1e-3, "µ": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_MICRO_SPELLINGS = {"u": 1e-6, "\N{GREEK SMALL LETTER MU}": 1e-6}
SECONDS = {f"{prefix}s": factor for prefix, factor in (_PREFIXES | _MICRO_SPELLINGS).items()}
METERS = {f"{prefix}m": factor for prefix, factor in (_PREFIXES | _MICRO_SPELLINGS | {"c": 1e-2}).items()}


def parse_time(text: object) -> object:
    """Convert '2.5 ps' to seconds. A value without a unit of time is returned unchanged."""
    return _parse_quantity(text, SECONDS)


def parse_length(text: object) -> object:
    """Convert '20 um' to meters. A value without a unit of length is returned unchanged."""
    return _parse_quantity(text, METERS)


def _parse_quantity(text: object, units: dict[str, float]) -> object:
    match = re.fullmatch(r"\s*(\S+?)\s*([^\W\d]{1,2})\s*", text) if isinstance(text, str) else None
    if match is None or match[2] not in units:
        return text
    return float(f"{float(match[1]) * units[match[2]]:.15g}")  # 20 um is 2e-05, not 1.9999999999999998e-05


def choose_unit(value: float, base_unit: str) -> tuple[str, float]:
    """Return the largest prefixed unit in which `value` is at least 1, and its size in `base_unit`."""
    # The tolerance keeps 1 ps from becoming 1000 fs through rounding.
    prefix = next((prefix for prefix, factor in _PREFIXES.items() if abs(value) >= factor * (1 - 1e-9)), "f")
    return prefix + base_unit, _PREFIXES[prefix]


def format_quantity(value: float, base_unit: str) -> str:
    """Return `value` with three significant digits and a prefixed unit, as in `20 µm`."""
    name, factor = choose_unit(value, base_unit)
    return f"{value / factor:.3g} {name}"


def format_time(seconds: float) -> str:
    """Return a time as in `2.5 ps`."""
    return format_quantity(seconds, "s")
