"""Removes secrets from Kubernetes objects and from logs. In an object, only known-safe values are kept."""

import re
from typing import Any

REDACTED = "[redacted]"
MIN_SECRET_LENGTH = 6
"""A shorter value, such as `1` or `true`, would match all through a log."""

_SAFE_VARIABLE = re.compile(
    r"ROSTER_\w+|\w+_PORT|NODE_TYPE|LOG_LEVEL|GENERATED_CONFIG_DIR|PYTHONUNBUFFERED|BUCKET_NAME|ROOT_DIR"
    r"|AWS_REGION|AWS_S3_GATEWAY|DYN_(NAMESPACE\w*|DISCOVERY_BACKEND|KUBE_DISCOVERY_MODE|MIGRATION_LIMIT)"
)
_SAFE_ANNOTATION = re.compile(
    r"(roster|deployment\.kubernetes\.io|meta\.helm\.sh|cluster-autoscaler\.kubernetes\.io)/.*"
    r"|kubectl\.kubernetes\.io/(restartedAt|default-container)"
)
_SECRET_NAME = r"(?:passw(?:or)?d|secret|token|credential|authorization|key|\bsig|signature)[\w-]{0,40}"
_SECRET_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"()-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*-----|\Z)",
        r"(://)[^\s/@]+(?=@)",
        r"(\b(?:Basic|Bearer) +)[\w.~+/-]{8,}=*",
        r"()\beyJ[\w-]{8,}\.[\w.-]+",
        r"(aws key id: |decoded token: )[^\n]*",  # HSDS, at the level DEBUG
        rf"""({_SECRET_NAME}\\*["']?(?:=|: ?(?=\\*["']))\\*["']?)[^\s"'\\&;,]+""",
        r"(\b(?:passw(?:or)?d|secret|token)\w{0,40}: )\S+",
    )
]


class Redactor:
    def __init__(self) -> None:
        self._removed_values: set[str] = set()

    def redact_object(self, document: Any) -> Any:
        """Return a copy. Its removed variables and headers are then removed from each text too."""
        if isinstance(document, list):
            return [self.redact_object(item) for item in document]
        if not isinstance(document, dict):
            return document
        is_daemon = document.get("name") == "roster"
        return {
            key: self._redact_field(key, value, is_daemon=is_daemon)
            for key, value in document.items()
            if key != "managedFields"
        }

    def redact_strings(self, document: Any) -> Any:
        """Redact a text, or each text in a JSON document, which stays valid."""
        if isinstance(document, dict):
            return {key: self.redact_strings(value) for key, value in document.items()}
        if isinstance(document, list | tuple):
            return [self.redact_strings(item) for item in document]
        return self._redact_text(document) if isinstance(document, str) else document

    def _redact_text(self, text: str) -> str:
        for value in sorted(self._removed_values, key=len, reverse=True):
            text = text.replace(value, REDACTED)
        for pattern in _SECRET_PATTERNS:
            text = pattern.sub(rf"\g<1>{REDACTED}", text)
        return text

    def _redact_field(self, key: str, value: Any, *, is_daemon: bool) -> Any:
        match key, value:
            case "env" | "httpHeaders", list():
                return [self._redact_variable(variable) for variable in value]
            case "annotations", dict():
                return {
                    name: text if _SAFE_ANNOTATION.fullmatch(name) else REDACTED
                    for name, text in value.items()
                }
            case "command" | "args", list() if not is_daemon:
                return [REDACTED]
            # A volume's options can hold credentials, and a container's last message is its own output.
            case "volumeAttributes" | "options", _:
                return REDACTED
            case "terminated", dict():
                return {name: item for name, item in value.items() if name != "message"}
        return self.redact_object(value)

    def _redact_variable(self, variable: dict[str, Any]) -> dict[str, Any]:
        if "value" not in variable or _SAFE_VARIABLE.fullmatch(variable["name"]):
            return variable
        if len(variable["value"]) >= MIN_SECRET_LENGTH:
            self._removed_values.add(variable["value"])
        return variable | {"value": REDACTED}
