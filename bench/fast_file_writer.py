"""Sustained speed beside DeepSpeed's FastFileWriter, which writes raw bytes with libaio and O_DIRECT.

It needs `pip install deepspeed`, ninja and libaio-dev. Each timing ends when the last byte has been synced.
"""

import argparse
import os
import statistics
import tempfile
import time
from unittest import mock

import torch
from deepspeed.io import FastFileWriter, FastFileWriterConfig
from deepspeed.ops.op_builder import AsyncIOBuilder

import ringdump

TOTAL_BYTES = 2**30


def with_ringdump(folder: str, tensors: list[torch.Tensor]) -> float:
    with ringdump.Dumper(folder) as d:
        d.dump("warm", tensors[0])
        d.flush()
        start = time.perf_counter()
        for tensor in tensors:
            d.dump("x", tensor)
    return time.perf_counter() - start


def with_deepspeed(folder: str, tensors: list[torch.Tensor], config: FastFileWriterConfig) -> float:
    path = os.path.join(folder, "data")
    with mock.patch("deepspeed.io.fast_file_writer.UtilsBuilder"):  # It is for storages, and needs a GPU.
        writer = FastFileWriter(path, config)
    start = time.perf_counter()
    for tensor in tensors:
        writer._write_from_tensor(tensor.view(torch.uint8))  # Its public write would copy them to bytes first.
    writer.close()
    with open(path, "rb") as file:
        os.fsync(file.fileno())
    assert os.path.getsize(path) == TOTAL_BYTES
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default=".")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    handle = AsyncIOBuilder().load(verbose=False).aio_handle(4 * 2**20, 8, False, True, 1)
    config = FastFileWriterConfig(handle, handle.new_cpu_locked_tensor(64 * 2**20, torch.empty(0, dtype=torch.uint8)))
    source = torch.randn(TOTAL_BYTES // 16)
    for nbytes in (4096, 2**20):
        tensors = list(source.split(nbytes // 4)) * 4
        ours, theirs = [], []
        for turn in range(2 * arguments.rounds):
            with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
                os.sync()
                if (turn + turn // 2) % 2:
                    theirs.append(with_deepspeed(folder, tensors, config))
                else:
                    ours.append(with_ringdump(folder, tensors))
        speeds = [TOTAL_BYTES / statistics.median(times) / 1e9 for times in (ours, theirs)]
        ratio = statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
        print(f"{nbytes // 1024} KiB: {speeds[0]:.2f} GB/s, FastFileWriter {speeds[1]:.2f} GB/s, ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
