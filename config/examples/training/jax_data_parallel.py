"""Data-parallel training with JAX, in which one process drives all of its task's devices.

berth train --framework jax --num_workers 2 --gpu 4 --wait -- python jax_data_parallel.py
"""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.distributed.initialize()
by_row = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))


@jax.jit
def improve(weights: jax.Array, samples: jax.Array) -> jax.Array:
    slope = jax.grad(lambda tried: ((samples @ tried - samples.sum(1)) ** 2).mean())(weights)
    return weights - 0.05 * slope


random = np.random.default_rng(jax.process_index())  # Each process draws other samples.
weights = np.zeros(4)
for _ in range(10):
    own = random.normal(size=(16 * jax.local_device_count(), 4))
    weights = improve(weights, jax.make_array_from_process_local_data(by_row, own))

for shard in weights.addressable_shards:
    rank = jax.devices().index(shard.device)
    print(f"rank {rank} of {jax.device_count()} has weights {abs(shard.data).sum():.6f}")
