"""Add + norm + quantize, then a projection split along k over two ranks."""

import numpy as np

import qfuse

x = np.tile(np.float32([1, -1]), (4, 128))
gamma = np.ones(256, np.float32)
weight = np.tile(np.float32([1, 0]), (8, 128))


def project(comm: qfuse.Communicator) -> float:
    half = slice(128 * comm.rank, 128 * (comm.rank + 1))
    shard = qfuse.quantize(weight[:, half], "int8").pack()
    q, _sum = qfuse.add_norm_quant(x, gamma, residual=x, scheme="int8")
    y = qfuse.linear(qfuse.Quantized(q.codes[:, half], q.scales, "row"), shard, comm=comm)
    return float(y[0, 0])


if __name__ == "__main__":
    print(f"got {qfuse.run_ranks(project, 2)[0]:.1f}, expected 128.0")
