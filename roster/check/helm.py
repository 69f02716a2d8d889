"""What Helm prints around manifests: `# Source:` comments, the sections of a dry run, and errors."""

import re
from collections import deque

from roster.check.findings import InputError, SourceLocation

RENDER_HINT = "Render it first: helm template CHART | roster check -"
TEST_HOOKS = frozenset({"test", "test-success", "test-failure"})

_SOURCE_COMMENT = re.compile(r"\n# Source: ([^\r\n]+)")
_ERROR_LINE = re.compile(r"\n(Error: [^\r\n]{0,300})")
_RELEASE_TEXT_PREFIXES = ("NAME: ", 'Release "', "NOTES:")
_MANIFEST_HEADINGS = ("HOOKS:", "MANIFEST:")
_TEMPLATE_ACTION = re.compile(
    r"\{\{-?\s*(\$?\.[A-Z]|/\*|\$\w+ :="
    r"|(include|template|define|if|range|with|toYaml|tpl|default|required) )"
)


class TemplateIndex:
    """Maps the documents of a stream, in order, to the templates that they were rendered from."""

    def __init__(self, text: str) -> None:
        self._comments: deque[tuple[int, str]] = deque()
        text, line, offset = "\n" + text, 0, 0
        for match in _SOURCE_COMMENT.finditer(text):
            line += text.count("\n", offset, match.end())
            offset = match.end()
            self._comments.append((line, match[1].strip()))

    def pop_template(self, start_line: int, content_line: int) -> str:
        """Return the first path in the comments from `start_line` up to `content_line`, or ""."""
        template = ""
        while self._comments and self._comments[0][0] < content_line:
            line, path = self._comments.popleft()
            if line >= start_line:
                template = template or path
        return template


def extract_manifests(text: str) -> str:
    """Blank all but the manifests in the output of `helm install --dry-run`. Line numbers are kept."""
    if "\nMANIFEST:" not in text:
        return text
    lines, is_manifest = [], True
    for line in text.split("\n"):
        is_heading = line.rstrip() in _MANIFEST_HEADINGS
        is_manifest = is_heading or (is_manifest and not line.startswith(_RELEASE_TEXT_PREFIXES))
        lines.append(line if is_manifest and not is_heading else "")
    return "\n".join(lines)


def reject_error_output(file_name: str, text: str) -> None:
    """Helm's `Error: ...` is valid YAML, and may follow the manifests of an earlier command."""
    if match := _ERROR_LINE.search("\n" + text):
        location = SourceLocation(file_name, text.count("\n", 0, match.start()) + 1)
        raise InputError(location, f"is the output of a command that failed: {match[1]}")


def has_template_action(text: str) -> bool:
    """Match actions, not braces, which also occur in rendered alert rules and dashboards."""
    return bool(_TEMPLATE_ACTION.search(text))
