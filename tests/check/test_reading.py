import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from roster.check.audit import RULES
from roster.check.documents import MAX_BYTES, MAX_DEPTH
from roster.check.findings import InputError
from tests.check.manifests import (
    audit_objects,
    audit_text,
    build_budget,
    build_container,
    build_deployment,
    build_graph,
    build_template,
)

FAULTY_MANIFEST = Path(__file__).with_name("faulty.yaml").read_text()
OBJECTS = list(yaml.safe_load_all(FAULTY_MANIFEST))
OBJECT_LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}


def summarize_findings(findings):
    return sorted((finding.rule, finding.severity, finding.object, finding.problem) for finding in findings)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_finding_has_line_number_of_offending_field(newline):
    expected = [
        (line_number, match[1])
        for line_number, line in enumerate(FAULTY_MANIFEST.splitlines(), 1)
        if (match := re.search(r" # (.*)", line))
    ]
    assert [
        (finding.location.line, finding.rule)
        for finding in audit_text(FAULTY_MANIFEST.replace("\n", newline))
    ] == expected
    assert {rule for _, rule in expected} == RULES.keys()


ENCODINGS = {
    "bom": "\ufeff" + FAULTY_MANIFEST,
    "utf-16": FAULTY_MANIFEST.encode("utf-16"),
    "latin-1 comment": (FAULTY_MANIFEST + "# caf\xe9\n").encode("latin-1"),
    "bom after each separator": "\ufeff" + FAULTY_MANIFEST.replace("---\n", "---\n\ufeff"),
    "bom before each separator": "\ufeff" + FAULTY_MANIFEST.replace("---\n", "\ufeff---\n"),
    "concatenated utf-16": b"".join(
        f"{text}---\n".encode("utf-16") for text in FAULTY_MANIFEST.split("---\n")
    ),
    "utf-16 json stream": "\r\n".join(map(json.dumps, OBJECTS)).encode("utf-16"),
    "json stream with boms": "".join(f"\ufeff{json.dumps(item)}\n" for item in OBJECTS),
    "json stream on one line": "".join(json.dumps(item | {"note": '\\"}{'}) for item in OBJECTS),
    "json documents": "\n---\n".join(map(json.dumps, OBJECTS)),
    "empty documents": "---\n---\n# nothing\n---\nnull\n---\n" + FAULTY_MANIFEST + "...\n---\n{}\n",
    "unknown kinds": FAULTY_MANIFEST
    + "---\n{apiVersion: example.org/v1, kind: Deployment, spec: 3, when: !odd 2020-13-45}",
    "other files": FAULTY_MANIFEST + "---\nreplicas: 3\n---\n- op: add\n- text\n",
    "alert rules": FAULTY_MANIFEST + "---\nkind: PrometheusRule\nsummary: '{{ $labels.pod }} {{ .Value }}'\n",
    "list": yaml.safe_dump(OBJECT_LIST),
    "nested list": yaml.safe_dump(OBJECT_LIST | {"items": [OBJECT_LIST]}),
    "json": json.dumps(OBJECT_LIST),
    "json with tabs": json.dumps(OBJECT_LIST, indent="\t"),
    "json with an escaped emoji": json.dumps(OBJECT_LIST | {"note": "\N{ROCKET}"}),
    "json array": json.dumps(OBJECTS),
    "json stream": "\n".join(json.dumps(item, indent=2) for item in OBJECTS),
    "typed lists": yaml.safe_dump_all(
        {
            "apiVersion": item["apiVersion"],
            "kind": item["kind"] + "List",
            "items": [{"metadata": item["metadata"], "spec": item["spec"]}],
        }
        for item in OBJECTS
    ),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_has_same_findings(encoding):
    assert summarize_findings(audit_text(ENCODINGS[encoding])) == summarize_findings(
        audit_text(FAULTY_MANIFEST)
    )


@pytest.mark.parametrize(
    ("replicas", "expected"),
    [
        ("<<: [{replicas: 7}, {replicas: 8}]", 7),
        ("replicas: 7\n  <<: {replicas: 8}", 7),
        ("replicas: 8\n  replicas: 7", 7),
        ("replicas: 010", 8),
        ("replicas: 7.0", 7),
        ("replicas: !!int '7'", 7),
        ("replicas: ~", 1),
    ],
)
def test_values_follow_yaml_semantics(replicas, expected):
    text = FAULTY_MANIFEST.replace("replicas: 1", replicas).replace(
        "maxUnavailable: 1", "maxUnavailable: 100%"
    )
    assert f"take {expected} of {expected} pods" in audit_text(text)[0].problem


def test_json_stream_keeps_line_numbers_and_strings():
    objects = build_deployment(), build_deployment(strategy=None, metadata={"name": "a}{b"})
    (finding,) = audit_text("\n\n".join(map(json.dumps, objects)))
    assert (finding.location.line, finding.object) == (3, "Deployment/a}{b")


def build_alias_bomb(level_format):
    lines = [
        f"a{level}: &a{level} " + level_format % ",".join([f"*a{level - 1}"] * 9) for level in range(1, 30)
    ]
    return "\n".join(["a0: &a0 {x: y}", *lines])


INVALID_INPUTS = {
    "syntax": ("a: b\nc: [d\ne: f", r"manifest.yaml:3: is not valid YAML or JSON: .* from line 2"),
    "binary": (b"a: b\n\xff\x00", r"manifest.yaml:2: is not text"),
    "failed command": (
        FAULTY_MANIFEST + "---\nError: chart not found\n",
        r"that failed: Error: chart not found",
    ),
    "release": ('{"name": "web", "info": {}, "manifest": "---"}', r"run helm without --output"),
    "plain text": ("Error from the server", r"must be a Kubernetes object, not 'Error from"),
    "no separator": (FAULTY_MANIFEST.replace("---\n", ""), r"manifest.yaml:41: has a duplicate key `kind`"),
    "no apiVersion": (
        FAULTY_MANIFEST.replace("apiVersion: apps/v1", ""),
        r"requires both apiVersion and kind",
    ),
    "no name": (
        FAULTY_MANIFEST.replace("name: hsds", "name:"),
        r":5: metadata.name must be a name, not empty",
    ),
    "misspelled kind": (
        FAULTY_MANIFEST.replace(": Deployment", ": deployment"),
        r":3: kind 'deployment' does not exist",
    ),
    "full-width kind": (FAULTY_MANIFEST.replace(": Pod\n", ": \uff30od\n"), r"has Pod, in the core group"),
    "too many components": (
        json.dumps(build_graph(*({"name": f"worker-{index}"} for index in range(101)))),
        r"limit of 100 components",
    ),
    "removed group": (
        FAULTY_MANIFEST.replace("apps/v1", "extensions/v1beta1"),
        r"has Deployment, in the apps group",
    ),
    "too many containers": (
        json.dumps(build_deployment(build_template(*[build_container()] * 101))),
        r"limit of 100 containers",
    ),
    "quoted number": (
        FAULTY_MANIFEST.replace("replicas: 1", "replicas: '1'"),
        r":7: spec.replicas .* the string '1'",
    ),
    "negative": (
        FAULTY_MANIFEST.replace("replicas: 1", "replicas: -1"),
        r"must be a non-negative integer, not '-1'",
    ),
    "integer too long": (
        FAULTY_MANIFEST.replace("replicas: 1", "replicas: " + "9" * 5000),
        r"must be a non-negative integer",
    ),
    "percentage": (
        FAULTY_MANIFEST.replace("50%", "half"),
        r"spec.minAvailable must be a non-negative integer or a percentage",
    ),
    "operator": (
        FAULTY_MANIFEST.replace("operator: In", "operator: Is"),
        r"\[0\].operator must be one of In, NotIn",
    ),
    "flat selector": (json.dumps(build_budget(selector={"app": "x"})), r"put labels under matchLabels"),
    "both limits": (json.dumps(build_budget(minAvailable=1, maxUnavailable=1)), r"cannot be set together"),
    "empty probe": (
        json.dumps(build_deployment(build_template(build_container(livenessProbe={})))),
        r"requires one of exec",
    ),
    "patch": (json.dumps(build_deployment(template=None)), r"kubectl kustomize"),
    "too large": (b"#" * (MAX_BYTES + 1), r"limit of 64 MiB"),
    "too deep": ("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), r"limit of 100 levels"),
    # libyaml's own depth limit may apply first.
    "extreme depth": ("[" * 1_000_000, r"limit of 100 levels|maximum nesting depth"),
    "too deep in blocks": ("- " * 1_000_000, r"limit of 100 levels"),
    "alias bomb": (build_alias_bomb("[%s]"), r"alias expansion exceeds the limit of 16 MiB"),
    "merge bomb": (build_alias_bomb("{<<: [%s]}"), r"alias expansion exceeds"),
    "long string bomb": (f"a: &a {'x' * 10**6}\nb: [{'*a,' * 100}]", r"alias expansion exceeds"),
    "cycle": ("a: &a [*a]", r"\*a refers to an undefined or recursive anchor"),
    "merge of a string": ("<<: text", r"`<<` requires a mapping"),
}


@pytest.mark.parametrize("case", INVALID_INPUTS)
def test_invalid_input_raises_error_with_cause(case):
    text, message = INVALID_INPUTS[case]
    with pytest.raises(InputError, match=message) as caught:
        audit_text(text)
    assert "Helm" not in str(caught.value)


def test_input_at_depth_limit_is_accepted():
    assert audit_text("[" * MAX_DEPTH + "]" * MAX_DEPTH) == []


@pytest.mark.parametrize(
    ("plain", "templated"),
    [
        ("replicas: 1", "replicas: {{ .Values.replicas }}"),
        ("replicas: 1", "{{- if not .Values.autoscaling }}\n  replicas: 1\n  {{- end }}"),
        ("name: hsds", "name: '{{ include \"name\" . }}'"),
        ("name: hsds", "name: hsds-{{.Release.Name}}"),
        ("1.0.0", "{{ $.Chart.AppVersion }}"),
    ],
)
def test_unrendered_helm_template_is_rejected(plain, templated):
    with pytest.raises(InputError, match=r"unrendered Helm template\. Render it first"):
        audit_text(FAULTY_MANIFEST.replace(plain, templated))


def iter_fields(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from iter_fields(value[key])


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.sampled_from(range(len(list(iter_fields(OBJECTS))))), json_values)
def test_any_field_value_produces_findings_or_error_with_line_number(field_index, value):
    objects = json.loads(json.dumps(OBJECTS))
    parent, key = list(iter_fields(objects))[field_index]
    parent[key] = value
    try:
        locations = [str(finding.location) for finding in audit_objects(*objects)]
    except InputError as error:
        locations = [str(error)]
    assert locations
    assert all(re.match(r"manifest\.yaml:\d+", location) for location in locations)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.integers(0, len(FAULTY_MANIFEST)),
    st.integers(0, 20),
    st.binary(max_size=3) | st.sampled_from([b"*", b"&a", b"{"]),
)
def test_corrupted_input_raises_only_input_error(start, length, inserted_bytes):
    data = FAULTY_MANIFEST.encode()
    with suppress(InputError):
        assert {
            finding.rule for finding in audit_text(data[:start] + inserted_bytes + data[start + length :])
        } <= RULES.keys()
