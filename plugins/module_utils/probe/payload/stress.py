"""The checks beyond DDP: exact matmuls, a sweep of the memory, and rates. The CPU runs the same code on small sizes."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import dataclass
from typing import Callable

from .ddp_poc import Rank, WrongResult, check_all_reduce

with contextlib.suppress(ImportError):  # ansible-test has no torch. The launcher has already imported it
    import torch
    import torch.distributed as dist

MIB = 1 << 20
SWEPT_SHARE = 0.95  # the rest is for the comparison's result and for kernels that load lazily
ROW_WORDS = 4096
ROWS_IN_A_PAGE = 64  # torch rounds each block up to 2 MiB, and the rest would not be swept
SCRAMBLE = 0x1E3779B97F4A7C15  # odd, so every row and every column gets a different word
ALL_REDUCE_REPEATS = 8


@dataclass(frozen=True)
class Sizes:
    matrix: int
    tile: int
    dtypes: tuple[str, ...]  # the last one is timed
    copy: int  # this and the next two in bytes
    upload: int
    all_reduce: int
    seconds: float  # spent on each rate; a GPU needs time to raise its clocks


ON_GPU = Sizes(8192, 256, ("float32", "float16"), 512 * MIB, 64 * MIB, 128 * MIB, 0.04)
ON_CPU = Sizes(128, 32, ("float32",), MIB, MIB, MIB // 16, 0.003)
CPU_MEMORY = 8 * MIB


class Stress:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.device = rank.device
        self.on_gpu = rank.device.type == "cuda"
        self.sizes = ON_GPU if self.on_gpu else ON_CPU
        self.dtypes = [getattr(torch, name) for name in self.sizes.dtypes]

    def release(self) -> None:
        if self.on_gpu:
            torch.cuda.empty_cache()

    def _memory(self) -> tuple[int, int]:
        """The bytes that the sweep may take, and all that the device has."""
        if not self.on_gpu:
            return CPU_MEMORY, CPU_MEMORY
        self.release()
        free, total = torch.cuda.mem_get_info(self.device.index)
        is_the_hosts = torch.cuda.get_device_properties(self.device.index).is_integrated
        return free // 2 if is_the_hosts else free, total

    def _wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device.index)

    def _best_seconds(self, work: Callable[[], object], repeats: int, seconds: float) -> float:
        """The fastest of many runs, since noise only ever slows one down."""
        times: list[float] = []
        self._wait()
        while len(times) < repeats or sum(times) < seconds:
            start = time.perf_counter()
            work()
            self._wait()
            times.append(time.perf_counter() - start)
        return min(times)

    def _rate(self, amount: float, work: Callable[[], object]) -> float:
        return amount / self._best_seconds(work, 5, self.sizes.seconds)

    def matmul(self) -> float:
        """Multiply tiled matrices of -1, 0 and 1, whose sums even float16 holds exactly. Returns TFLOP/s."""
        size, tile = self.sizes.matrix, self.sizes.tile
        count = size // tile
        tiles = torch.randint(-1, 2, (2, tile, tile), generator=torch.Generator().manual_seed(0))
        answer = (tiles[0] @ tiles[1]) * count  # in integers, on the host
        for dtype in self.dtypes:
            left, right = (part.to(dtype).to(self.device).repeat(count, count) for part in tiles)
            product = torch.mm(left, right)
            self._expect(product.view(count, tile, count, tile), answer.to(dtype).view(1, tile, 1, tile), f"{dtype}")
        rate = self._rate(2 * size**3 / 1e12, lambda: torch.mm(left, right, out=product))
        self._expect(product.view(count, tile, count, tile), answer.to(dtype).view(1, tile, 1, tile), "under load")
        return rate

    def _expect(self, found: torch.Tensor, expected: torch.Tensor, what: str) -> None:
        wrong = found != expected.to(self.device)
        if wrong.any().item():
            raise WrongResult(f"{wrong.count_nonzero().item()} of {found.numel()} values are wrong ({what})")

    def memory_rate(self) -> float:
        """GB/s read and written by a copy within the device."""
        source = torch.ones(self.sizes.copy // 4, dtype=torch.int32, device=self.device)
        target = torch.empty_like(source)
        return self._rate(2 * self.sizes.copy / 1e9, lambda: target.copy_(source))

    def upload_rate(self) -> float:
        """GB/s from pinned host memory, with the copy checked."""
        row = torch.arange(1, ROW_WORDS + 1) * SCRAMBLE
        source = torch.empty(self.sizes.upload // 8 // ROW_WORDS, ROW_WORDS, dtype=torch.int64, pin_memory=self.on_gpu)
        source.copy_(row)
        target = torch.zeros(source.shape, dtype=torch.int64, device=self.device)
        rate = self._rate(self.sizes.upload / 1e9, lambda: target.copy_(source, non_blocking=True))
        self._expect(target, row, "copied from the host")
        return rate

    def all_reduce_rate(self) -> float:
        """Bus bandwidth in GB/s, as nccl-tests counts it. A large message takes other paths than a small one."""
        values = check_all_reduce(self.rank, rows=self.sizes.all_reduce // 1024)
        moved = 2 * (self.rank.world - 1) / self.rank.world * self.sizes.all_reduce / 1e9
        # Every rank must make the same number of calls, so the clock has no say.
        return moved / self._best_seconds(lambda: dist.all_reduce(values), ALL_REDUCE_REPEATS, 0)

    def sweep(self) -> dict[str, int]:
        """Fill the free memory with three patterns in turn, and read each back only when all of it is written."""
        free, total = self._memory()
        rows = max(1, min(1024 * MIB, free // 32) // (8 * ROW_WORDS))
        rows = rows // ROWS_IN_A_PAGE * ROWS_IN_A_PAGE or rows
        blocks = self._allocate(rows, math.floor(free * SWEPT_SHARE / (8 * ROW_WORDS * rows)))
        by_row = (torch.arange(1, len(blocks) * rows + 1) * SCRAMBLE).view(len(blocks), rows, 1)
        by_column = (torch.arange(1, ROW_WORDS + 1) * SCRAMBLE).expand(len(blocks), 1, ROW_WORDS)
        # Every bit is seen as 0 and as 1, and two addresses that share a cell disagree by row or by column.
        for name, pattern in (("row", by_row), ("inverted row", ~by_row), ("column", by_column)):
            words = pattern.to(self.device)
            for block, word in zip(blocks, words):
                block.copy_(word)
            for number, (block, word) in enumerate(zip(blocks, words)):
                self._expect(block, word, f"{name} pattern, block {number + 1} of {len(blocks)}")
        return {"total_bytes": total, "free_bytes": free, "swept_bytes": len(blocks) * rows * ROW_WORDS * 8}

    def _allocate(self, rows: int, count: int) -> list[torch.Tensor]:
        blocks: list[torch.Tensor] = []
        try:
            while len(blocks) < count:
                blocks.append(torch.empty(rows, ROW_WORDS, dtype=torch.int64, device=self.device))
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise
            del blocks[-1:]  # room to compare in; the share that was swept is judged later
        return blocks
