"""Turns a routine into LLVM IR that needs neither Python nor Numba to run."""

import functools
import inspect
import re
import struct
from collections.abc import Callable
from typing import Any

from armpy.backends.codegen.program import Routine
from armpy.backends.codegen.view import View, dense_strides
from armpy.backends.cpu.irregular import routines

_OPTIONS = {"_nrt": False, "error_model": "numpy", "boundscheck": False}
_PROCESSOR = re.compile(r'^target (?:triple|datalayout) .*$|"(?:target-cpu|target-features)"="[^"]*"', re.M)


def routine_ir(routine: Routine, name: str) -> str:
    """A module for any 64-bit target that exports only `void @name(ptr...)`, with a pointer for each view."""
    import llvmlite.binding as llvm

    views = routine.inputs + routine.outputs
    arrays = tuple((view.dtype.name, len(view.shape)) for view in views)
    text, symbol = _compile(routine.function, arrays, tuple(map(type, routine.parameters)))
    context = llvm.create_context()
    module = llvm.parse_assembly(text + _entry(routine, name, symbol), context)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != name:
            value.linkage = "internal"
    # Numba has optimized the code. What is left is to bake in the constants, and drop what nothing uses.
    machine = llvm.Target.from_default_triple().create_target_machine()
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_dead_arg_elimination_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return str(module)


@functools.cache
def _numba() -> Any:
    import numba.extending

    for _, function in inspect.getmembers(routines, inspect.isfunction):
        numba.extending.register_jitable(**_OPTIONS)(function)
    return numba


@functools.cache
def _compile(
    function: Callable[..., None], arrays: tuple[tuple[str, int], ...], parameters: tuple[type, ...]
) -> tuple[str, str]:
    """The IR for these types and any shapes, and the function's name in it."""
    numba = _numba()
    types = [numba.types.Array(getattr(numba, dtype), rank, "C") for dtype, rank in arrays]
    signature = (*types, *(numba.float64 if kind is float else numba.int64 for kind in parameters))
    compiled = numba.njit(signature, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    result = compiled.overloads[signature]
    return _PROCESSOR.sub("", result.library.get_llvm_str()), result.fndesc.mangled_name


def _entry(routine: Routine, name: str, symbol: str) -> str:
    """Numba's functions take places for a result and an exception, and then their arguments, flattened."""
    views = routine.inputs + routine.outputs
    pointers = [f"ptr %view{index}" for index in range(len(views))]
    arguments = ["ptr %result", "ptr %exception"]
    for view, pointer in zip(views, pointers, strict=True):
        arguments += _array_fields(view, pointer)
    for number in routine.parameters:
        is_float = isinstance(number, float)
        arguments.append(f"double 0x{struct.pack('>d', number).hex()}" if is_float else f"i64 {number}")
    return f"""
define void @"{name}"({", ".join(pointers)}) {{
  %result = alloca ptr
  %exception = alloca ptr
  call i32 @"{symbol}"({", ".join(arguments)})
  ret void
}}
"""


def _array_fields(view: View, data: str) -> list[str]:
    """Its memory manager, owner, size, item size, data, shape, and strides in bytes."""
    assert view.is_dense and not view.buffer.shift
    itemsize = view.dtype.itemsize
    axes = *view.shape, *(stride * itemsize for stride in dense_strides(view.shape))
    return ["ptr null", "ptr null", f"i64 {view.size}", f"i64 {itemsize}", data, *(f"i64 {n}" for n in axes)]
