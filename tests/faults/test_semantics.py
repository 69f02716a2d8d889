"""The agent does not change what HSDS answers or stores, in either write mode."""

from functools import partial

import pytest

from roster.adapters.hsds.settings import WriteMode
from tests.faults.hsds_environments import install_packages
from tests.storage_fixtures import skip_if_unavailable


@pytest.fixture
def previous_hsload():
    """In h5pyd 1.0.0, `hsload --link` raises before it sends a dataset."""
    with skip_if_unavailable():
        return install_packages("3.11", "h5pyd==0.24.0", "h5py") / "hsload"


@pytest.mark.hsds
@pytest.mark.timeout(300)
async def test_results_and_stored_objects_equal_those_of_stock_hsds(tmp_path, logs, previous_hsload):
    from tests.lead.semantics import comparison, h5pyd_scenarios, rest_scenarios

    scenarios = [
        h5pyd_scenarios.write_hierarchy,
        h5pyd_scenarios.write_selections,
        h5pyd_scenarios.write_types_and_filters,
        h5pyd_scenarios.update_table,
        h5pyd_scenarios.copy_with_hsload_and_hsget,
        partial(h5pyd_scenarios.link_with_hsload, hsload_path=previous_hsload),
        h5pyd_scenarios.list_folders,
        rest_scenarios.select_points,
        rest_scenarios.resize_and_append,
        rest_scenarios.initialize_chunks,
        rest_scenarios.change_acls,
        rest_scenarios.delete_and_recreate,
        rest_scenarios.send_invalid_requests,
        rest_scenarios.flush_and_rescan,
    ]
    await comparison.assert_same_semantics(tmp_path, scenarios, list(WriteMode))
