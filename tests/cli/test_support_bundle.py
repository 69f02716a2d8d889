import json
import tarfile

import pytest

from roster.cli.redaction import Redactor

SECRET = "s3cr3t-Value/42"


def read_archive(path):
    with tarfile.open(path) as archive:
        return {
            member.name.removeprefix("roster-bundle/"): archive.extractfile(member).read().decode()
            for member in archive
        }


@pytest.fixture
async def pod_object(fake_hsds, api):
    """A pod with a secret in each place that can hold one."""
    await fake_hsds.start(1)
    pod = api.pods["p0"]
    probe = {"httpGet": {"httpHeaders": [{"name": "X-Auth", "value": f"header-{SECRET}"}]}}
    variables = [{"name": "INNOCENT", "value": SECRET}, {"name": "SN_PORT", "value": "5101"}]
    pod["spec"]["containers"] = [
        {"name": "sn", "env": variables, "args": ["-p", f"arg-{SECRET}"], "livenessProbe": probe},
        {"name": "roster", "args": ["run", f"--health-url=http://user:{SECRET.replace('/', '')}@:80"]},
        {"name": "other"},
    ]
    pod["spec"]["volumes"] = [{"name": "data", "csi": {"volumeAttributes": {"account": f"csi-{SECRET}"}}}]
    pod["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "s3cr3t"}
    crashed = {"terminated": {"message": "s3cr3t"}}
    pod["status"]["containerStatuses"] = [
        {"name": name, "state": {"running": {}}, "lastState": crashed, "restartCount": 1}
        for name in ("sn", "other")
    ]
    api.objects["/api/v1/namespaces/ns/pods/p0/log"] = {"line": f"connecting with {SECRET}"}
    events = [{"metadata": {"name": name}} for name in ("p0.abc", "p01.abc")]
    api.objects["/api/v1/namespaces/ns/events"] = {"items": events}
    return pod


async def test_bundle_has_what_is_available_and_no_secret(pod_object, api, invoke_roster, tmp_path):
    paths = []
    api.reject_requests(
        403, predicate=lambda request: paths.append(request.path) or "services" in request.path
    )
    exit_code, output = await invoke_roster("support-bundle", "-o", str(tmp_path / "bundle.tar.gz"))
    files = read_archive(tmp_path / "bundle.tar.gz")

    assert (exit_code, "cannot list services: permission denied" in output) == (0, True)
    assert "manifests/services.json: cannot list services" in files["errors.txt"]
    assert json.loads(files["status.json"])["cluster_state"] == "READY"
    assert json.loads(files["events.json"]) == [{"metadata": {"name": "p0.abc"}}]
    assert "roster_build_info" in files["pods/p0/metrics.txt"]
    assert sorted(name for name in files if name.endswith(".log")) == [
        "pods/p0/sn.log",
        "pods/p0/sn.previous.log",
    ]
    assert "connecting with [redacted]" in files["pods/p0/sn.log"]
    assert {"name": "SN_PORT", "value": "5101"} in json.loads(files["pods/p0/pod.json"])["spec"][
        "containers"
    ][0]["env"]
    assert [name for name, text in files.items() if "s3cr3t" in text] == []
    assert not any("secrets" in path for path in paths)


async def test_without_redaction_the_bundle_has_secrets(pod_object, invoke_roster, tmp_path, monkeypatch):
    monkeypatch.setattr(Redactor, "redact_object", lambda _, document: document)
    await invoke_roster("support-bundle", "-o", str(tmp_path / "bundle.tar.gz"))
    assert "s3cr3t" in read_archive(tmp_path / "bundle.tar.gz")["pods/p0/sn.log"]


async def test_existing_file_is_not_overwritten(pod_object, invoke_roster, tmp_path):
    (path := tmp_path / "notes").write_text("mine")
    exit_code, output = await invoke_roster("support-bundle", "-o", str(path))
    assert (exit_code, "File exists" in output, path.read_text()) == (2, True, "mine")


@pytest.mark.parametrize(
    "line",
    [
        "GET https://user:hunter2hunter2@host/path",
        "Authorization: Basic hunter2hunter2==",
        "headers: {'Authorization': 'Bearer hunter2hunter2'}",
        "DefaultEndpointsProtocol=https;AccountKey=hunter2hunter2==;EndpointSuffix=x",
        "https://account.blob.example/a?sv=1&sig=hunter2hunter2&se=2",
        "https://s3.example/a?X-Amz-Signature=hunter2hunter2",
        r'{"event": "{\"aws_secret_access_key\": \"hunter2hunter2\"}"}',
        "password: hunter2hunter2",
        "DEBUG> using aws key id: hunter2hunter2",
        "eyJhbGciOiJSUzI1NiJ9.hunter2hunter2.signature",
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2hunter2\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_credential_in_a_log_is_removed_and_the_next_line_is_kept(line):
    text = Redactor().redact_strings(f"{line}\nnext line")
    assert ("hunter2" in text, text.endswith("\nnext line")) == (False, True)


@pytest.mark.parametrize(
    "line",
    [
        "s3 key: db/a/b/.group.json not found",
        '{"event": "request failed", "cause": "storage", "path": "/datasets/d-1/value"}',
        'roster_polls_total{target="daemon"} 12.0',
    ],
)
def test_ordinary_line_is_unchanged(line):
    assert Redactor().redact_strings(line) == line
