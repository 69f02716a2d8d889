"""What the daemon beside a worker serves."""

from roster.loopback.memory_api import MemoryApi
from tests.adapters.worker.pods import WorkerPod
from tests.fakes.daemon import choose_loopback_subnet
from tests.golden.comparison import assert_matches_golden
from tests.golden.test_endpoints import describe_metrics, normalize_document, normalize_report


async def test_worker_service(nursery):
    pod = await WorkerPod(nursery, MemoryApi(), "worker-0", f"{choose_loopback_subnet()}.1").start()
    await pod.server.update_state(health="NOT_SERVING")
    await pod.wait_for_reason("HTTP 503")

    assert_matches_golden("status-worker", normalize_document((await pod.send_get("/status")).json()))
    assert_matches_golden("report-worker", normalize_report((await pod.send_get("/report")).json()))
    assert_matches_golden("metrics-worker", describe_metrics((await pod.send_get("/metrics")).text))
