"""Layers whose control flow depends on their data. They run as Numba routines, called from native code."""

from armpy.backends.cpu.irregular.compiler import routine_ir
from armpy.backends.cpu.irregular.lowering import lowerings

__all__ = ["lowerings", "routine_ir"]
