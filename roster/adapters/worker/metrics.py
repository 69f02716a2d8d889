"""Reads one metric from a page in Prometheus's text format."""

import math

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from roster.serialization import DecodeError


def read_samples(page: bytes, name: str) -> list[Sample]:
    """Return the samples of the gauge `name`. Raise DecodeError if the page does not declare or show it."""
    # A worker's page can have thousands of lines, and the parser is slow.
    lines = [line for line in page.decode(errors="replace").split("\n") if name in line]
    try:
        families = [
            family
            for family in text_string_to_metric_families("\n".join(lines))
            if family.name == name or any(sample.name == name for sample in family.samples)
        ]
    except Exception as error:  # the parser raises whatever a malformed line happens to cause
        raise DecodeError(f"the lines of {name} are malformed ({type(error).__name__})") from None
    if not families:
        raise DecodeError(f"there is no metric {name}")
    if other_types := {family.type for family in families} - {"gauge", "unknown"}:
        raise DecodeError(f"{name} is a {min(other_types)}, not a gauge")
    samples = [sample for family in families for sample in family.samples]
    if not all(math.isfinite(sample.value) for sample in samples):
        raise DecodeError(f"{name} is not a finite number")
    return samples


def sum_samples(samples: list[Sample]) -> int:
    return sum(math.ceil(max(0, sample.value)) for sample in samples)
