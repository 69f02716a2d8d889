"""The names of the rules and settings. It imports no parser, for the sake of `roster check --help`."""

from difflib import get_close_matches

DEFAULT_CONFIG_FILE = ".roster-check.yaml"
FAIL_ON_CHOICES = ("error", "warning")

SUMMARY_BY_RULE = {
    "rollout-gap": "a rolling update can leave no pod serving",
    "rollout-stuck": "a new pod cannot start beside an old one",
    "strategy-implicit": "the update strategy is left to the defaults",
    "replicas-with-autoscaler": "an autoscaled workload sets replicas",
    "probe-port": "a probe's port is unknown or closed",
    "probe-ungated": "an HSDS probe passes in any state",
    "readiness-missing": "a Service's pod has no readiness probe",
    "service-port": "no selected pod has a named targetPort",
    "prestop-missing": "a Service's pod has no delay before SIGTERM",
    "pdb-blocks-drain": "budgets allow no eviction of a pod",
    "grace-implicit": "terminationGracePeriodSeconds is not set",
    "grace-too-short": "the shutdown outlasts the grace period",
    "hsds-version": "the mode does not support the HSDS image",
    "drain-hook": "a worker has no preStop hook on /drained",
    "sidecar-not-native": "a worker's roster is not a native sidecar",
    "dynamo-discovery": "frontends cannot discover or drop a worker",
}


def describe_unknown_rule(name: str) -> str:
    suggestions = " or ".join(get_close_matches(name[:100], SUMMARY_BY_RULE, n=1) or SUMMARY_BY_RULE)
    return f"unknown rule {name[:100]!r}; try {suggestions}"


def split_rule_names(text: str) -> list[str]:
    return text.replace(",", " ").split()
