#!/usr/bin/env python3
"""Sums over all ranks with JAX, which loads NCCL with dlopen. Needs --nccl-diag for its ranks."""

import os
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from steps import Steps


def main() -> None:
    steps = Steps(__doc__)
    # Otherwise the first rank takes most of a GPU that the ranks may share.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    rank, size = int(os.environ["NCCL_DIAG_RANK"]), int(os.environ["NCCL_DIAG_WORLD_SIZE"])
    jax.distributed.initialize(
        f"{os.environ['NCCL_DIAG_MASTER_ADDR']}:{os.environ['NCCL_DIAG_MASTER_PORT']}",
        num_processes=size,
        process_id=rank,
        local_device_ids=[int(os.environ["NCCL_DIAG_LOCAL_RANK"])],
    )
    mesh = Mesh(np.array(jax.devices()), ("rank",))
    by_rank = PartitionSpec("rank")
    total = jax.jit(
        jax.shard_map(
            lambda part: jax.lax.psum(part, "rank"), mesh=mesh, in_specs=by_rank, out_specs=PartitionSpec()
        )
    )
    for step in range(1, steps.count + 1):
        steps.begin(step, rank)
        own = np.full(1024, step, dtype=np.float32)
        parts = jax.make_array_from_process_local_data(NamedSharding(mesh, by_rank), own)
        found = np.asarray(total(parts).addressable_data(0))
        if (found != step * size).any():
            sys.exit(f"step {step}: expected {step * size}, found {found}")
    jax.distributed.shutdown()
    if rank == 0:
        print("with_jax: ok")


if __name__ == "__main__":
    main()
