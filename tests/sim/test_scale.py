from tests.sim.scale import simulate_cluster


def test_idle_cost_of_each_pod_does_not_grow_with_the_cluster():
    """The cells are the pod count, and each pod's peer requests and API calls in an idle minute."""
    small, large = ([int(cell) for cell in simulate_cluster(pod_count)[:3]] for pod_count in (5, 50))
    assert (small[0], large[0]) == (5, 50)
    assert 0 < large[1] <= 1.1 * small[1]
    assert 0 < large[2] <= 1.1 * small[2]
