"""The commands. Each is imported only when it is run."""

import os
import sys


def main() -> None:
    # The kubelet runs the probe every few seconds, and importing click would triple its cost.
    if sys.argv[1:] == ["probe"]:
        from roster.cli.quick_probe import probe_from_environment

        if (code := probe_from_environment()) is not None:
            sys.exit(code)

    if sys.argv[1:2] == ["run"] and os.getpid() == 1:
        import signal

        # PID 1 ignores a signal that has no handler, and the daemon installs its own only after its imports.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))

    from roster.cli.group import roster

    roster()
