"""A fake Kubernetes API server."""

import copy
import json
import re
import ssl
from base64 import b64encode
from collections import Counter
from functools import cache

import httpx
import trio
import trustme

from roster.kubernetes.client_config import ClientConfig
from roster.kubernetes.credentials import Credential, CredentialCache
from roster.kubernetes.tls import TlsConfig
from roster.synchronization import Condition
from tests.fakes.server import serve


def build_pod_object(name, *ips, labels=None, phase="Running", is_ready=True, uid=None, **metadata):
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(is_ready)}]}
    if ips:
        status |= {"podIP": ips[0], "podIPs": [{"ip": ip} for ip in ips]}
    return {
        "metadata": {
            "name": name,
            "uid": uid or f"uid-{name}",
            "labels": labels or {"app": "hsds"},
            **metadata,
        },
        "spec": {"containers": [{"name": "sn"}, {"name": "dn"}]},
        "status": status,
    }


@cache
def get_test_ca():
    return trustme.CA()


def create_server_context(ca, *names):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert(*names).configure_cert(context)
    return context


class FakeApi:
    """Lists, watches and proxies pods, serves other objects by path, and injects faults."""

    def __init__(self):
        self.pods, self.objects = {}, {}
        self.token = "first"
        self.intercept_request = None
        """Called with each request and its reply. It returns True if it has responded."""
        self.request_counts = Counter()
        self._events, self._event_added = [], Condition()
        self._generation, self._is_expired = 0, False

    async def start(self, nursery, port=0):
        self.port, self._cancel_scope = await nursery.start(serve, self._handle_request, "127.0.0.1", port)
        context = create_server_context(get_test_ca(), "127.0.0.1")
        self.tls_port, self._tls_cancel_scope = await nursery.start(
            serve, self._handle_request, "127.0.0.1", 0, context
        )
        return self

    def stop(self):
        self._cancel_scope.cancel()
        self._tls_cancel_scope.cancel()

    def build_client_config(self, get_token=lambda: "first"):
        async def load_credential():
            return Credential(f"Bearer {get_token()}", expires_at=0)

        server = httpx.URL(f"http://127.0.0.1:{self.port}")
        tls = TlsConfig(get_test_ca().cert_pem.bytes())
        return ClientConfig(server, "ns", CredentialCache(load_credential), tls, is_in_cluster=True)

    def build_kubeconfig(self):
        context = {"cluster": "fake", "user": "me", "namespace": "ns"}
        cluster = {
            "server": f"https://127.0.0.1:{self.tls_port}",
            "certificate-authority-data": b64encode(get_test_ca().cert_pem.bytes()).decode(),
        }
        return {
            "current-context": "fake",
            "clusters": [{"name": "fake", "cluster": cluster}],
            "users": [{"name": "me", "user": {"token": self.token}}],
            "contexts": [{"name": "fake", "context": context}],
        }

    def put_pod(self, pod):
        self.pods[pod["metadata"]["name"]] = pod
        self._record_event("MODIFIED", pod)

    def delete_pod(self, name):
        self._record_event("DELETED", self.pods.pop(name))

    def stall_watches(self):
        """Open watches stay open, and never deliver or end."""
        self._generation += 1

    def expire_watches(self):
        self._is_expired = True
        self.stall_watches()
        self._event_added.notify_all()

    def reject_requests(self, status, predicate=lambda request: True, headers=()):
        async def reject_request(request, reply):
            if predicate(request):
                await reply.send({"kind": "Status", "message": f"injected status {status}"}, status, headers)
            return predicate(request)

        self.intercept_request = reject_request

    def _record_event(self, event_type, pod):
        pod["metadata"]["resourceVersion"] = str(len(self._events) + 1)
        self._events.append({"type": event_type, "object": copy.deepcopy(pod)})
        self._event_added.notify_all()

    async def _handle_request(self, request, reply):
        verb = "watch" if "watch" in request.query else "list" if request.path.endswith("/pods") else "get"
        verb = "patch" if request.method == "PATCH" else verb
        self.request_counts[verb] += 1
        if self.intercept_request and await self.intercept_request(request, reply):
            return
        if request.headers.get("authorization") != f"Bearer {self.token}":
            await reply.send({"message": "Unauthorized"}, 401)
        elif verb == "watch":
            await self._serve_watch(request, reply)
        elif verb == "list":
            self._is_expired = False
            items = [pod for pod in self.pods.values() if _matches_selector(pod, request)]
            await reply.send({"metadata": {"resourceVersion": str(len(self._events))}, "items": items})
        elif proxy_match := re.search(r"/pods/([^/]+):(\d+)/proxy(.*)", request.path):
            await self._proxy_request(reply, *proxy_match.groups())
        else:
            document = self.objects.get(request.path) or self.pods.get(request.path.partition("/pods/")[2])
            if document and verb == "patch":
                _apply_merge_patch(document, json.loads(request.body))
            await reply.send(document or {"message": "not found"}, 200 if document else 404)

    async def _serve_watch(self, request, reply):
        event_index, generation = int(request.query["resourceVersion"]), self._generation
        await reply.start()
        with trio.move_on_after(int(request.query["timeoutSeconds"])) as timeout_scope:
            while generation == self._generation:
                if event_index == len(self._events):
                    await self._event_added.wait()
                    continue
                event, event_index = self._events[event_index], event_index + 1
                if _matches_selector(event["object"], request):
                    await reply.write(json.dumps(event, ensure_ascii=False).encode() + b"\n")
        if self._is_expired:
            await reply.write(b'{"type": "ERROR", "object": {"code": 410, "message": "too old"}}\n')
        elif generation != self._generation or not timeout_scope.cancelled_caught:
            await trio.sleep_forever()
        await reply.end()

    async def _proxy_request(self, reply, name, port, path):
        url = f"http://{self.pods[name]['status']['podIP']}:{port}{path}"
        try:
            async with httpx.AsyncClient(trust_env=False, verify=False, timeout=None) as client:
                response = await client.get(url)
            await reply.send(response.content, response.status_code)
        except httpx.ConnectError:
            await reply.send({"message": "error trying to reach service: connection refused"}, 503)


def _apply_merge_patch(document, patch):
    for key, value in patch.items():
        if isinstance(value, dict):
            _apply_merge_patch(document.setdefault(key, {}), value)
        elif value is None:
            document.pop(key, None)
        else:
            document[key] = value


def _matches_selector(pod, request):
    expected_labels = dict(term.split("=") for term in request.query["labelSelector"].split(","))
    return expected_labels.items() <= pod["metadata"]["labels"].items()
