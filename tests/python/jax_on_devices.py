"""A job on four devices, whose runs test_jax_taps.py reads."""

import jax
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

import ringdump
from ringdump import tap

MESH = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ["x", "y"])
GRID = PartitionSpec("x", "y")
WHOLE = np.arange(32, dtype=np.float32).reshape(4, 8)


def placed(value, *axes):
    return jax.device_put(value, jax.NamedSharding(MESH, PartitionSpec(*axes)))


def mapped(function, spec=GRID, **options):
    return jax.shard_map(function, mesh=MESH, in_specs=spec, out_specs=spec, **options)


def sums(block):
    tap("none", lax.psum(tap("one", lax.psum(tap("both", block), "x")), "y"))
    return lax.scan(lambda carry, _: (tap("turn", carry) + 1, None), block, length=3)[0]


def branches(block):
    block = lax.cond(lax.axis_index("x") == 1, lambda: tap("some", block), lambda: block)
    return lax.cond(lax.axis_index("x") == lax.axis_index("y"), lambda: tap("diagonal", block), lambda: block)


grid = placed(WHOLE, "x", "y")
with ringdump.Dumper("run") as d:
    d.dump("rows", placed(WHOLE, "x"))
    d.dump("grid", grid)
    d.dump("copies", placed(WHOLE))
    d.dump("tree", {"rows": placed(WHOLE, ("y", "x")), "key": placed(jax.random.split(jax.random.key(0), 4), "x")})
    tap("eager", grid)
    jax.pmap(lambda row: tap("pmap", row))(WHOLE)
    jax.jit(mapped(sums))(grid)
    jax.jit(mapped(branches))(grid)
    mapped(lambda block: tap("unjitted", block))(grid)
    jax.jit(jax.grad(lambda x: mapped(jax.checkpoint(lambda block: tap("differentiated", block) ** 2))(x).sum()))(grid)
    jax.jit(mapped(lambda block: tap("unchecked", lax.psum(block, "x")), check_vma=False))(grid)
    jax.jit(mapped(lambda block: tap("half manual", block), PartitionSpec("x"), axis_names={"x"}))(grid)

step = jax.jit(mapped(sums))
for path in ["first", "second"]:
    with ringdump.Dumper(path) as d:
        for number in range(10):
            d.step(number)
            step(step(grid))
