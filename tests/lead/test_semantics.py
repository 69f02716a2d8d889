"""The agent does not change what HSDS answers or stores. tests/faults has the long form."""

import pytest

from roster.adapters.hsds.settings import WriteMode


@pytest.mark.hsds
async def test_results_and_stored_objects_equal_those_of_stock_hsds(tmp_path, logs):
    from tests.lead.semantics import comparison, h5pyd_scenarios, rest_scenarios

    scenarios = [
        h5pyd_scenarios.write_hierarchy,
        h5pyd_scenarios.write_selections,
        rest_scenarios.resize_and_append,
        rest_scenarios.send_invalid_requests,
    ]
    await comparison.assert_same_semantics(tmp_path, scenarios, [WriteMode.WRITE_THROUGH])
