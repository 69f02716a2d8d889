"""Follow docs/migrating.md, running its own commands, and lose no write on the way."""

import json
import re
import shlex
import textwrap

import pytest

from benchmarks.lab.commands import run_command
from benchmarks.lab.headless import STOCK_BASE, install_headless
from benchmarks.lab.helm_release import HelmRelease, install_chart
from benchmarks.lab.sources import MANIFESTS_DIRECTORY, REPOSITORY_ROOT
from roster.loopback.waiting import wait_until_sync

pytestmark = pytest.mark.timeout(300)

# Writes stay in the cache for long enough that a stop with no flush would lose them.
S3_AGE_TIME = 3
PUT_SCRIPT = """
import sys
from urllib.request import Request, urlopen
headers = {"Authorization": "Basic YWRtaW46YWRtaW4=", "Content-Type": "application/json"}
print(urlopen(Request(sys.argv[1], sys.argv[2].encode(), headers, method="PUT")).read().decode())
"""


class MarkerAttributes:
    """Attributes of one group, each written just before a migration step."""

    def __init__(self, namespace):
        self.namespace = namespace
        self.written_names = []
        root = self.send_put("/?domain=/markers.h5", {})["root"]
        self.path = f"/groups/{root}/attributes"

    def send_put(self, path, body):
        url = f"http://{self.namespace.get_service_address()}{path}"
        return json.loads(
            self.namespace.run_kubectl(
                "exec", "toolbox", "--", "python", "-c", PUT_SCRIPT, url, json.dumps(body)
            )
        )

    def write_marker(self, name):
        self.send_put(f"{self.path}/{name}?domain=/markers.h5", {"type": "H5T_STD_I32LE", "value": 1})
        self.written_names.append(name)

    def assert_all_present(self):
        status, body = self.namespace.toolbox.fetch_path(
            self.namespace.get_service_address(), f"{self.path}?domain=/markers.h5"
        )
        assert status == 200, body
        assert {attribute["name"] for attribute in json.loads(body)["attributes"]} == set(self.written_names)


def run_guide_commands(namespace, marker_text):
    """Run the guide's block of commands that contains `marker_text`."""
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY_ROOT / "docs/migrating.md").read_text(), re.DOTALL)
    (block,) = [textwrap.dedent(block) for block in blocks if marker_text in block]
    preamble = f"""
        cd {shlex.quote(str(REPOSITORY_ROOT))}
        kubectl() {{ command kubectl {shlex.join(namespace.kubectl_flags)} "$@"; }}
        helm() {{ command helm --kube-context={shlex.quote(namespace.context)} -n {namespace.name} "$@"; }}
    """
    run_command("bash", "-ec", preamble + block)


def wait_for_service(namespace, selector="app=hsds"):
    pods = namespace.wait_for_ready_pods(2, selector)
    # Stock pods turn Ready before they converge, and the Service routes to a pod only after a delay.
    for address in [*(f"{pod.ip}:5101" for pod in pods), namespace.get_service_address()]:
        wait_until_sync(lambda address=address: namespace.is_serving(address))
    return pods


def install_with_component(namespace, mode=None):
    settings = {"NODE_SLEEP_TIME": 1, "S3_AGE_TIME": S3_AGE_TIME}
    # kustomize takes only relative paths, and the rendering happens in a temporary directory.
    components = [f"{'../' * 20}{MANIFESTS_DIRECTORY}/kustomize/{mode}"] if mode else []
    install_headless(namespace, STOCK_BASE, replicas=2, settings=settings, components=components)
    return wait_for_service(namespace)


@pytest.fixture(scope="module")
def markers(shared_namespace):
    """Each test starts and ends with stock HSDS."""
    install_with_component(shared_namespace)
    return MarkerAttributes(shared_namespace)


def test_stock_to_observe_to_lead_and_back(markers):
    namespace = markers.namespace
    stock_template = namespace.get_resource("deployment", "hsds")["spec"]["template"]
    for mode in ("observe", "lead", None):
        markers.write_marker(f"before-{mode}")
        run_guide_commands(namespace, "flushed.py")
        pods = install_with_component(namespace, mode)
        markers.assert_all_present()
        assert [("roster" in pod.restart_counts) for pod in pods] == [bool(mode)] * 2
        if mode == "lead":
            assert wait_until_sync(HelmRelease(namespace).get_member_names) == {pod.name for pod in pods}
    run_guide_commands(namespace, "--ignore-not-found")
    assert namespace.get_resource("deployment", "hsds")["spec"]["template"] == stock_template
    assert not re.search(
        "roster|table", namespace.run_kubectl("get", "roles,rolebindings,configmaps", "--output=name")
    )


def test_stock_to_chart_and_back(markers):
    namespace = markers.namespace
    markers.write_marker("before-install")
    run_guide_commands(namespace, "flushed.py")
    namespace.run_kubectl("delete", "deployment,service,serviceaccount,role,rolebinding", "hsds")
    namespace.run_kubectl("exec", "toolbox", "--", "chown", "-R", "10001:10001", "/data")
    install_chart(namespace, "roster.writeMode=write-back", f"hsds.settings.s3_age_time={S3_AGE_TIME}")
    wait_for_service(namespace, HelmRelease(namespace).selector)
    markers.assert_all_present()

    markers.write_marker("before-uninstall")
    run_guide_commands(namespace, "helm uninstall")
    remaining_resources = namespace.run_kubectl(
        "get", "all,configmaps,roles,rolebindings,serviceaccounts,pdb", "--output=name"
    )
    assert re.findall(r"\S+/hsds(?!-settings)\S*", remaining_resources) == []
    install_with_component(namespace)
    markers.assert_all_present()
