from hypothesis import given, settings
from hypothesis import strategies as st

from roster.check.selectors import LabelIndex, Requirement

keys, values = st.sampled_from("abc"), st.sampled_from(["x", "y", ""])
requirements = st.builds(Requirement, keys, st.none() | st.frozensets(values), st.booleans())


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.dictionaries(keys, values), max_size=8), st.lists(requirements, max_size=3))
def test_index_matches_full_scan(label_sets, selector):
    index = LabelIndex()
    for position, labels in enumerate(label_sets):
        index.add(labels, position)
    expected = [
        position
        for position, labels in enumerate(label_sets)
        if all(requirement.matches(labels) for requirement in selector)
    ]
    assert sorted(index.select_items(tuple(selector))) == expected
