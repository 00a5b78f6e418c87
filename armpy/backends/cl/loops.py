"""Plans the launch of a `Loop`. See loop.cl."""

import math

from armpy.backends.cl.parameters import Target
from armpy.backends.cl.rendering import Renderer, generalize
from armpy.backends.cl.source import Launch, ceiling, instantiate, padded_axes
from armpy.backends.codegen.program import Loop
from armpy.backends.codegen.view import View

_LEAST_TEAM_COLUMNS = 32


def plan_loop(loop: Loop, target: Target) -> Launch:
    loop = _simplified(loop)
    shape, parameters = loop.shape, target.parameters
    outer, inner = list(range(loop.outer)), list(range(loop.outer, len(shape)))
    width = 1 if loop.ordered else parameters.loop_width
    group = target.group(parameters.loop_group)

    # On a GPU, what is a vector's lanes on a CPU is neighbouring work-items. The same axis suits both.
    lanes = max(width, min(group, 32))
    column = min(reversed(outer), key=lambda axis: _cost(loop, axis, lanes))
    inner_column = inner[-1]
    if not loop.ordered:
        inner_column = min(reversed(inner), key=lambda axis: _cost(loop, axis, lanes))
    along_inner = not loop.ordered and _cost(loop, inner_column, lanes) < _cost(loop, column, lanes)
    step, inner_step = (1, width) if along_inner else (width, 1)
    rows = math.prod(shape[axis] for axis in outer if axis != column)
    vectors = ceiling(shape[column], step)

    team = 1
    if group > 1 and not loop.ordered and (along_inner or rows * vectors < target.busy_items):
        longest = inner_column if along_inner else max(inner, key=shape.__getitem__)
        if shape[longest] >= _LEAST_TEAM_COLUMNS * inner_step and 8 * width * group <= target.local_bytes:
            team, inner_column = group, longest
    run = 1 if team > 1 else target.run(rows * vectors)
    patch_rows, patch_vectors = max(run // vectors, 1), min(run, vectors)
    patches_in_row = ceiling(vectors, patch_vectors)

    inner_rows = [axis for axis in reversed(inner) if axis != inner_column]
    axes = [column, inner_column, *inner_rows, *(axis for axis in reversed(outer) if axis != column)]
    lane_axis = inner_column if along_inner else column
    code = _render(loop, width, lane_axis, team)
    extent = [math.prod(shape[axis] for axis in inner_rows), shape[inner_column]]
    header = [
        *(rows, patch_rows, patch_vectors * step, patches_in_row, step),
        *(extent[0], inner_step, *([1, 1] if loop.stores_once else extent)),
        *(2 + len(inner_rows), len(axes), *padded_axes([shape[axis] for axis in axes])),
    ]
    source = instantiate("loop", width, group, len(code.views), TEAM=team, COMPUTE=code.text)
    views = [view.transpose([lane_axis, *axes]) for view in code.views]
    title = "scan" if loop.ordered else "reduction" if _reduces(loop) else "map"
    return Launch(
        title, source, ceiling(rows, patch_rows) * patches_in_row * team, header, views, code.numbers
    )


def _simplified(loop: Loop) -> Loop:
    """With the fewest axes, of which at least one is outer and one inner."""
    if not loop.ordered and not _reduces(loop):
        kept = [slice(None)] * loop.outer + [slice(1) if loop.stores_once else slice(None)] * loop.inner
        loop = loop.map_views(lambda view: view.at(*kept)).replace(inner=0)
    if not loop.inner:
        loop = loop.map_views(lambda view: view.along(len(view.shape), None)).replace(inner=1)
    return loop.coalesced()


def _reduces(loop: Loop) -> bool:
    return any(node.op == "reduce" for node in loop.value.walk())


def _cost(loop: Loop, axis: int, lanes: int) -> float:
    """Roughly, the memory accesses for one element if a vector's lanes lie along this axis."""
    size = loop.shape[axis]
    if size <= 1:
        return math.inf
    whole = ceiling(size, lanes) / size

    def cost(view: View) -> float:
        return whole + (view.strides[axis] not in (0, 1))

    return sum(map(cost, loop.reads)) + (whole if _reduces(loop) and loop.stores_once else cost(loop.output))


def _render(loop: Loop, width: int, lane_axis: int, team: int) -> Renderer:
    code = Renderer([loop.output], width, lambda view: view.strides[lane_axis] != 0)
    value = generalize(loop.value)
    for node in value.walk():
        if node.op == "reduce":
            code.reduce(node, team > 1)
    has_inner = loop.ordered or _reduces(loop)
    code.lines += ["BEGIN_STORES"] * has_inner
    code.store(value, loop.scatter)
    code.lines += ["END_INNER"] * has_inner
    return code
