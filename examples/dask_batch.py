"""Maps a compiled formula over a large batch with Dask.

The cluster here is local. For a real one, pass its scheduler's address to `Client`.
"""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import tensorlap as tl


def corrections(shapes):
    """Two Laplace corrections to the integral of exp(shape x - e^x), for each shape."""
    formula = tl.load("exact_mode").compile("a1 + a2")

    def on_block(block):
        # At the mode, every derivative of e^x - shape x from the second on equals the shape.
        return formula(h={k: block.reshape(-1, *[1] * k) for k in range(2, 7)})

    blocks = da.from_array(shapes, chunks=len(shapes) // 8 + 1)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        return blocks.map_blocks(on_block, meta=np.empty(0)).compute()


if __name__ == "__main__":
    print(corrections(np.linspace(3, 50, 1_000_000)))
