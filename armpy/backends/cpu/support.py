"""The layers that cpu takes whole."""

from armpy.backends.codegen.lowering import LoweringTable, lowers
from armpy.backends.cpu import irregular

LOWERINGS = LoweringTable(lowers | irregular.lowerings)
