"""The `--source` module of local functions: the deployed entry points, with local gunicorn settings.

functions-framework passes no options to gunicorn, so this module changes gunicorn's defaults.
"""

import signal

from gunicorn.config import ControlSocketDisable, PostWorkerInit  # type: ignore[import-untyped]
from gunicorn.workers.base import Worker  # type: ignore[import-untyped]

from bellwire_functions.cloud_run import api, deliver, relay, tick

__all__ = ["api", "deliver", "relay", "tick"]

SHUTDOWN_TIMEOUT_SECONDS = 3


def _install_sigterm_handler(worker: Worker) -> None:
    """Kill `worker` soon after SIGTERM, as Cloud Run does. By default it would finish the relay session."""

    def handle_sigterm(*handler_args: object) -> None:
        worker.handle_exit(*handler_args)
        signal.alarm(SHUTDOWN_TIMEOUT_SECONDS)

    signal.signal(signal.SIGTERM, handle_sigterm)


PostWorkerInit.default = staticmethod(_install_sigterm_handler)
# The control socket has one path per OS user, so it would replace that of the user's own gunicorn.
ControlSocketDisable.default = True
