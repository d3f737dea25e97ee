"""The directives that run a stage's loops on a GPU: as a grid of blocks, each of which is a group of threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from halidepy.errors import HalideError, user_site
from halidepy.ir.expr import Variable
from halidepy.ir.schedule import ONCE, Loop, LoopKind, TailStrategy
from halidepy.lang.expr.rdom import as_loop
from halidepy.lang.schedule.loops import LoopEditor, check_choice
from halidepy.target import DeviceAPI

_SIZE_KEYWORDS = ("x_size", "y_size", "z_size")
_TILE_KEYWORDS = ("x", "y", "z", "bx", "by", "bz", "tx", "ty", "tz", *_SIZE_KEYWORDS)
_LOOP_KEYWORDS = tuple(f"{unit}_{axis}" for unit in ("block", "thread") for axis in "xyz")


class GpuDirectives:
    """Each takes loops innermost first, and then optionally a DeviceAPI, which must be the target's."""

    def _editor(self) -> LoopEditor:
        raise NotImplementedError

    def gpu_blocks(self, *loops: Any, **named: Any) -> Self:
        """Make the iterations of one to three loops the blocks of a kernel. They run in any order, or all at once."""
        return self._on_gpu("gpu_blocks", [LoopKind.GPU_BLOCK], loops, named)

    def gpu_threads(self, *loops: Any, **named: Any) -> Self:
        """Make the iterations of one to three loops, inside those over blocks, the threads of each block."""
        return self._on_gpu("gpu_threads", [LoopKind.GPU_THREAD], loops, named)

    def gpu_lanes(self, *loops: Any, **named: Any) -> Self:
        """The same as `gpu_threads`."""
        return self._on_gpu("gpu_lanes", [LoopKind.GPU_THREAD], loops, named)

    def gpu(self, *loops: Any, **named: Any) -> Self:
        """`gpu_blocks` on the first half of the loops, and `gpu_threads` on the second."""
        return self._on_gpu("gpu", [LoopKind.GPU_BLOCK, LoopKind.GPU_THREAD], loops, named)

    def gpu_single_thread(self, device_api: DeviceAPI = DeviceAPI.Default_GPU) -> Self:
        """Run the whole stage on one thread of a GPU, which saves copying its data to the host and back."""
        with self._editor() as editor:
            if all(loop.var is not ONCE for loop in editor.schedule.loops):
                editor.update(loops=(*editor.schedule.loops, Loop(ONCE)))
            _mark(editor, [ONCE], LoopKind.GPU_BLOCK, device_api)
        return self

    def gpu_tile(self, *args: Any, **named: Any) -> Self:
        """Tile one to three loops, with a block for each tile and a thread for each point in it.

        The form is `gpu_tile(x, y, bx, by, tx, ty, x_size, y_size)`. Without `bx` and `by`, the loops over blocks keep
        the old names. A TailStrategy may follow.
        """
        values, device = _split_off(args, named, DeviceAPI.Default_GPU, "device_api")
        values, tail = _split_off(values, named, TailStrategy.Auto, "tail")
        values += [named.pop(keyword) for keyword in _TILE_KEYWORDS if keyword in named]
        rank = {3: 1, 4: 1, 6: 2, 8: 2, 9: 3, 12: 3}.get(len(values))
        with self._editor() as editor:
            if named or rank is None:
                raise HalideError(
                    f"The arguments of gpu_tile() on {editor.name} do not match up.",
                    "Give (x, y, bx, by, tx, ty, x_size, y_size), or the same without bx and by, for 1 to 3 loops.",
                )
            groups = [values[start : start + rank] for start in range(0, len(values), rank)]
            olds, blocks, threads = (list(map(as_loop, groups[group])) for group in (0, -3, -2))
            for old, block, thread, size in zip(olds, blocks, threads, groups[-1]):
                editor.split(old, block, thread, size, tail)
            editor.reorder(threads + blocks)
            _mark(editor, blocks, LoopKind.GPU_BLOCK, device)
            _mark(editor, threads, LoopKind.GPU_THREAD, device)
        return self

    def _on_gpu(self, directive: str, kinds: Sequence[LoopKind], args: Sequence[Any], named: dict[str, Any]) -> Self:
        names, device = _split_off(args, named, DeviceAPI.Default_GPU, "device_api")
        names += [named.pop(keyword) for keyword in _LOOP_KEYWORDS if keyword in named]
        rank, surplus = divmod(len(names), len(kinds))
        with self._editor() as editor:
            if named or surplus or not 1 <= rank <= 3:
                what = " and as many for ".join("blocks" if kind is LoopKind.GPU_BLOCK else "threads" for kind in kinds)
                raise HalideError(
                    f"The arguments of {directive}() on {editor.name} do not match up.",
                    f"Give 1 to 3 loops for {what}.",
                )
            for position, kind in enumerate(kinds):
                _mark(editor, list(map(as_loop, names[position * rank :][:rank])), kind, device)
        return self


def _split_off(args: Sequence[Any], named: dict[str, Any], default: Any, keyword: str) -> tuple[list[Any], Any]:
    """An option comes last, or by its name."""
    if args and isinstance(args[-1], type(default)):
        return list(args[:-1]), args[-1]
    return list(args), named.pop(keyword, default)


def _mark(editor: LoopEditor, loops: Sequence[Variable], kind: LoopKind, device: DeviceAPI) -> None:
    check_choice(device, DeviceAPI)
    if device not in (DeviceAPI.Default_GPU, DeviceAPI.OpenCL, DeviceAPI.CUDA):
        raise HalideError(f"{editor.name} cannot have GPU loops on {device.value}.", "Use OpenCL or CUDA.")
    for var in loops:
        editor.mark(var, kind=kind, site=user_site(), device=device)
