"""The figures of `benchmarks.scale`, from the simulator, for clusters too large to run."""

import time

import click

from benchmarks.scale import TABLE_HEADER, format_row, subtract_totals
from benchmarks.tables import format_table
from roster.sharding.table import Phase
from tests.sim.simulation import Simulation

KEYS_PER_POD = 4
IDLE_SECONDS, HANDOFF_SECONDS = 20, 2


def simulate_cluster(pod_count):
    """Every invariant is checked throughout, under load, and no request may fail."""

    def get_totals():
        return simulation.counts["peer requests"], simulation.counts["API calls"], time.process_time() * 1000

    def has_member_left():
        table = simulation.api.table
        return table.phase is Phase.OPEN and len(table.slots) == pod_count - 1

    simulation = Simulation(seed=1, key_count=KEYS_PER_POD * pod_count)
    simulation.invariants.are_failures_allowed = False
    # With saved state, every daemon would poll every other until its first read of the table.
    pods = simulation.create_members(pod_count, has_saved_state=False)
    simulation.clients.start_load()
    simulation.run_for(10)
    initial_totals = get_totals()
    simulation.run_for(IDLE_SECONDS)
    idle_totals, started_at = get_totals(), simulation.now
    # SIGTERM alone begins the leave. A deletion would add a pod event for each daemon to the cost.
    pods[0].data_node.stop()
    pods[0].deleted_at = started_at
    simulation.wait_until(has_member_left, HANDOFF_SECONDS, poll_interval=0.01)
    handoff_duration = simulation.now - started_at
    simulation.run_until(started_at + HANDOFF_SECONDS)
    idle_cost = subtract_totals(initial_totals, idle_totals)
    handoff_cost = subtract_totals(idle_totals, get_totals())
    simulation.run_until_converged()
    return format_row(pod_count, idle_cost, IDLE_SECONDS, handoff_cost, HANDOFF_SECONDS, handoff_duration)


@click.command(help=__doc__)
@click.argument("pod_counts", nargs=-1, type=click.IntRange(min=2), required=True)
def main(pod_counts):
    click.echo(format_table(TABLE_HEADER, [simulate_cluster(pod_count) for pod_count in pod_counts]))


if __name__ == "__main__":
    main()
