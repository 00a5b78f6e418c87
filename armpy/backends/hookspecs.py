"""The hooks that a plugin may implement. Mark each implementation with `@armpy.hookimpl`."""

from collections.abc import Iterable

import pluggy

from armpy.backends.api import Backend

hookspec = pluggy.HookspecMarker("armpy")
hookimpl = pluggy.HookimplMarker("armpy")


@hookspec
def armpy_backends() -> Iterable[Backend]:
    """Return the plugin's backends. Keep this cheap: open devices in `create_workload_factory`."""
    return ()
