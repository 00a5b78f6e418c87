"""OpenCL 1.2 devices, through PyOpenCL, which is imported only when this backend is asked about or used."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from armpy.backends.api import Backend, WorkloadFactory
from armpy.backends.hookspecs import hookimpl
from armpy.errors import BackendError
from armpy.graph import Layer


class OpenClBackend(Backend):
    id = "cl"
    host_memory = False
    default_options = MappingProxyType({"platform": None, "device": None, "parameters": None, "tune": False})

    def why_unavailable(self) -> str | None:
        try:
            from armpy.backends.cl.devices import platforms

            platforms()
        except ImportError as error:
            return f"PyOpenCL cannot be imported ({error}). Install it with: pip install pyopencl"
        except BackendError as error:
            return str(error)
        return None

    def describe(self) -> str:
        if self.why_unavailable():
            return ""
        from armpy.backends.cl.devices import platforms

        return "\n".join(
            f"platform {first}, device {second}: {device.name} ({device.platform} {device.driver})"
            for first, devices in enumerate(platforms())
            for second, device in enumerate(devices)
        )

    def why_unsupported(self, layer: Layer) -> str | None:
        from armpy.backends.codegen.lowering import why_not_lowered

        return why_not_lowered(layer)

    def create_workload_factory(self, options: Mapping[str, Any]) -> WorkloadFactory:
        from armpy.backends.cl.workload import OpenClFactory

        return OpenClFactory(options)


@hookimpl
def armpy_backends() -> list[Backend]:
    return [OpenClBackend()]
