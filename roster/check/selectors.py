"""Label selectors, and an inverted index that evaluates one without a full scan."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from roster.check.fields import Field

type Labels = Mapping[str, str]


class Requirement(NamedTuple):
    key: str
    values: frozenset[str] | None  # None matches any value.
    is_negated: bool = False

    def matches(self, labels: Labels) -> bool:
        is_present = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return is_present != self.is_negated


type Selector = tuple[Requirement, ...]  # A conjunction, so an empty selector matches everything.


def read_labels(field: Field) -> Labels:
    return {key: field.get_name(key) for key in field.get_keys()}


def read_equality_selector(field: Field) -> Selector:
    return tuple(Requirement(key, frozenset([value])) for key, value in read_labels(field).items())


def read_selector(field: Field) -> Selector:
    if unknown_keys := field.get_keys() - {"matchLabels", "matchExpressions"}:
        raise field[min(unknown_keys)].build_error("is not a selector field; put labels under matchLabels")
    expressions = map(_read_expression, field.get_list("matchExpressions"))
    return (*read_equality_selector(field["matchLabels"]), *expressions)


def _read_expression(field: Field) -> Requirement:
    operator = field["operator"].read_enum(("In", "NotIn", "Exists", "DoesNotExist"))
    values = frozenset(value.read_name() for value in field.get_list("values"))
    return Requirement(
        field.get_name("key"),
        values if operator in ("In", "NotIn") else None,
        is_negated=operator in ("NotIn", "DoesNotExist"),
    )


class LabelIndex[T]:
    def __init__(self) -> None:
        self._entries: list[tuple[Labels, T]] = []
        self._entries_by_label: defaultdict[tuple[str, str | None], list[tuple[Labels, T]]] = defaultdict(
            list
        )

    def add(self, labels: Labels, item: T) -> None:
        entry = labels, item
        self._entries.append(entry)
        for key, value in labels.items():
            self._entries_by_label[key, value].append(entry)
            self._entries_by_label[key, None].append(entry)

    def select_items(self, selector: Selector) -> list[T]:
        candidate_sets = [
            [self._entries_by_label[requirement.key, value] for value in requirement.values or [None]]
            for requirement in selector
            if not requirement.is_negated
        ]
        smallest_candidate_set = min(
            candidate_sets, key=lambda groups: sum(map(len, groups)), default=[self._entries]
        )
        return [
            item
            for group in smallest_candidate_set
            for labels, item in group
            if all(requirement.matches(labels) for requirement in selector)
        ]
