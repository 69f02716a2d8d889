"""Evaluates a cluster from outside. It needs no daemon in the pods."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Self

import httpx
from attrs import define, evolve, field

from roster import defaults
from roster.adapters.hsds.adapter import HsdsAdapter, build_ports
from roster.adapters.worker.state import WorkerAdapter
from roster.cli.options import Service
from roster.core.adapter import ServiceAdapter, build_verdict
from roster.core.pods import Pod, Ports, Slot, build_observed_slots, build_slots
from roster.core.probes import Member, ProbeError, ProbeErrorKind, add_waiting_reasons
from roster.core.verdict import Reason, ReasonKind
from roster.daemon.http_client import HttpResponse
from roster.daemon.pod_client import PodClient, build_member_from_report, open_pod_client
from roster.daemon.reports import IS_CORDONED, Candidate, Report, Status, find_candidates
from roster.daemon.settings import Mode
from roster.kubernetes.api import REQUEST_TIMEOUT, ApiClient, ApiError
from roster.kubernetes.config import load_client_config
from roster.kubernetes.pods import RELEASE_LABEL, parse_pod
from roster.kubernetes.watch import list_objects
from roster.serialization import read_limited_body
from roster.synchronization import get_first_exception, map_adaptively

CHART_SELECTOR = "app.kubernetes.io/name=hsds"
PROXY_TIMEOUT = 4.0
MAX_CONCURRENCY = 32
STALL_TIMEOUT = 0.01
"""Each concurrent request costs a TLS handshake, so their number grows only while responses are slow."""


@define
class StatusClient:
    api: ApiClient
    selector: str
    ports: Ports
    service: str | None = None
    """None selects the service that the pods' specs name."""
    adapter: ServiceAdapter = field(factory=HsdsAdapter, init=False)
    _idle_clients: list[ApiClient] = field(factory=list, init=False)
    """TLS handshakes are expensive, and one pool for all pods takes time quadratic in its size."""

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> Self:
        api = ApiClient(load_client_config(flags["kubeconfig"], flags["context"]), flags["namespace"])
        return cls(
            api,
            flags["selector"],
            build_ports(flags["http_port"], flags["sn_port"], flags["dn_port"]),
            flags["service"],
        )

    async def list_pods(self) -> list[Pod]:
        """If the default selector matches nothing, look for an install of the chart."""
        pods = await self._select_pods(self.selector)
        if pods or self.selector != defaults.SELECTOR:
            return pods
        pods = await self._select_pods(CHART_SELECTOR)
        # A pod loses its owner when an operator changes its labels, and then shows no install of its own.
        owned_pods = [pod for pod in pods if pod.workload]
        releases = sorted({pod.release for pod in owned_pods or pods})
        if len(releases) > 1:
            advice = f"choose one, as in -l {RELEASE_LABEL}={releases[-1]}"
            raise ApiError(f"there are several installs ({', '.join(filter(None, releases))}): {advice}", 400)
        return [pod for pod in pods if pod.release in releases]

    async def aclose(self) -> None:
        """Close the connections to pods. The client stays usable."""
        while self._idle_clients:
            await self._idle_clients.pop().aclose()

    def select_adapter(self, pods: Iterable[Pod]) -> tuple[Service, ServiceAdapter]:
        service = Service(
            self.service or next((pod.service for pod in pods if pod.service in Service), Service.HSDS)
        )
        return service, HsdsAdapter() if service is Service.HSDS else WorkerAdapter()

    async def fetch_status(self, pods: list[Pod]) -> Status:
        service, self.adapter = self.select_adapter(pods)
        status = await self._evaluate_pods(pods, service)
        return status if service is Service.HSDS else evolve(status, service=service.value)

    async def _evaluate_pods(self, pods: list[Pod], service: Service) -> Status:
        if not pods:
            reason = Reason(
                ReasonKind.EMPTY, f"no pod matches {self.selector} in namespace {self.api.namespace}"
            )
            return self._build_status(pods, (), [], [reason], Mode.OBSERVE)
        try:
            is_managed = service is Service.HSDS and await self._is_managed(pods)
            status = await (
                self._fetch_lead_status(pods) if is_managed else self._fetch_observed_status(pods)
            )
        except* ApiError as errors:
            raise get_first_exception(errors) from None
        finally:
            await self.aclose()
        results = [result for member in status.members for result in member.components.values()]
        is_unreachable = all(
            isinstance(r, ProbeError) and r.kind is ProbeErrorKind.NO_RESPONSE for r in results
        )
        if (
            results
            and is_unreachable
            and all(pod.is_ready for pod in pods)
            and not self.api.config.is_in_cluster
        ):
            raise ApiError(
                "every pod is Ready, yet none answers through the API server's proxy. "
                "If a firewall or a NetworkPolicy blocks it, run this inside a pod"
            )
        return status

    async def _select_pods(self, selector: str) -> list[Pod]:
        parse = partial(parse_pod, ports=self.ports)
        pods_by_uid, _ = await list_objects(self.api, "pods", {"labelSelector": selector}, parse)
        return list(pods_by_uid.values())

    async def _is_managed(self, pods: list[Pod]) -> bool:
        if any(pod.is_managed and pod.is_addressable for pod in pods):
            return True
        ready_slots = build_slots(pod for pod in pods if pod.is_ready)
        report = await self._fetch_report(ready_slots[0]) if ready_slots else None
        return isinstance(report, Report) and report.mode is Mode.LEAD

    async def _fetch_observed_status(self, pods: list[Pod]) -> Status:
        async def fetch_member(slot: Slot) -> Member:
            async with self.open_pod_client(slot) as client:
                return await client.fetch_member()

        slots = build_observed_slots(pods)
        members = await map_adaptively(fetch_member, slots, MAX_CONCURRENCY, STALL_TIMEOUT)
        status = self._build_status(pods, slots, [members[slot] for slot in slots], [], Mode.OBSERVE)
        # A daemon that probes its own pod is the only source of that pod's warnings.
        daemon_status = (
            await self._fetch_daemon_status(slots[0])
            if slots and self.adapter.is_reported_by_daemon
            else None
        )
        return evolve(
            status,
            warnings=(*self.adapter.get_warnings(pods), *(daemon_status.warnings if daemon_status else ())),
        )

    async def _fetch_lead_status(self, pods: list[Pod]) -> Status:
        """The table, and what delays it, come from the daemon that is most up to date."""
        addressable_slots = build_slots(pods)
        reports = await map_adaptively(self._fetch_report, addressable_slots, MAX_CONCURRENCY, STALL_TIMEOUT)
        daemon_status = await self._fetch_latest_daemon_status(reports)
        table = daemon_status.table if daemon_status else None
        cluster_reasons = [r for r in daemon_status.reasons if r.component is None] if daemon_status else []
        slots = table.slots if table else () if daemon_status else addressable_slots

        reports_by_uid = {slot.uid: report for slot, report in reports.items()}
        missing = ProbeError(ProbeErrorKind.REFUSED, "is gone")
        members = [
            build_member_from_report(s, reports_by_uid.get(s.uid, missing), self.adapter) for s in slots
        ]
        status = self._build_status(pods, slots, members, cluster_reasons, Mode.LEAD)
        candidate_reports = {
            slot.pod: report for slot, report in reports.items() if isinstance(report, Report)
        }
        candidates = tuple(
            self._explain_candidate(c, candidate_reports.get(c.pod)) for c in status.candidates
        )
        if daemon_status is None:
            return evolve(status, candidates=candidates)
        return evolve(
            status,
            candidates=candidates,
            table=table,
            waiting_for=daemon_status.waiting_for,
            warnings=daemon_status.warnings,
            pause_note=daemon_status.pause_note,
        )

    def _explain_candidate(self, candidate: Candidate, report: Report | None) -> Candidate:
        cause = report and self.adapter.explain_candidate(report.components)
        return Candidate(candidate.pod, cause) if cause and candidate.detail != IS_CORDONED else candidate

    async def _fetch_latest_daemon_status(self, reports: dict[Slot, Report | ProbeError]) -> Status | None:
        statuses = {
            slot: r.member_status for slot, r in reports.items() if isinstance(r, Report) and r.member_status
        }
        if not statuses:
            return None
        latest_slot = max(statuses, key=lambda slot: (statuses[slot].version, statuses[slot].is_connected))
        return await self._fetch_daemon_status(latest_slot)

    async def _fetch_report(self, slot: Slot) -> Report | ProbeError:
        async with self.open_pod_client(slot) as client:
            return await client.fetch_report()

    async def _fetch_daemon_status(self, slot: Slot) -> Status | None:
        async with self.open_pod_client(slot) as client:
            status = await client.fetch_status()
        return status if isinstance(status, Status) else None

    @asynccontextmanager
    async def open_pod_client(self, slot: Slot) -> AsyncIterator[PodClient]:
        if self.api.config.is_in_cluster:
            async with open_pod_client(slot, self.adapter) as client:
                yield client
            return
        api = (
            self._idle_clients.pop() if self._idle_clients else ApiClient(self.api.config, self.api.namespace)
        )
        try:
            await api.refresh_credentials()
            yield PodClient(
                slot, self.adapter, partial(_send_proxied_request, api, slot.pod), timeout=PROXY_TIMEOUT
            )
        finally:
            self._idle_clients.append(api)

    def _build_status(
        self,
        pods: list[Pod],
        slots: tuple[Slot, ...],
        members: Iterable[Member],
        cluster_reasons: Sequence[Reason],
        mode: Mode,
    ) -> Status:
        members = add_waiting_reasons(members, {pod.uid: pod for pod in pods})
        # In a handoff the nodes are fenced on purpose.
        is_in_handoff = any(reason.kind == ReasonKind.HANDOFF for reason in cluster_reasons)
        verdict = build_verdict(self.adapter, () if is_in_handoff else members, cluster_reasons)
        return Status(verdict.state, verdict.reasons, members, mode, find_candidates(pods, slots))


async def _send_proxied_request(
    api: ApiClient, pod_name: str, port: int, path: str, max_bytes: int
) -> HttpResponse:
    """A refusal by the API server says nothing about the pod, so it is raised as an ApiError."""
    action = "get pods/proxy"
    try:
        async with api.open_stream(api.build_proxy_path(pod_name, port, path)) as response:
            if response.status_code in (401, 403, 429):
                await api.raise_for_status(action, response)
            return HttpResponse(
                response.status_code, await read_limited_body(response.aiter_raw(), max_bytes)
            )
    except httpx.ConnectError:
        with api.translate_errors(action, REQUEST_TIMEOUT):
            raise
    except httpx.HTTPError as error:
        raise ConnectionError from error
