"""A transformer's MLP, split among ranks. Run it with `torchrun --nproc-per-node 2 examples/torchrun_mlp.py`."""

import torch
import torch.distributed as dist
from torch import nn

from qfuse.torch import AddNormQuant, ColumnParallelLinear, RowParallelLinear, communicator

dist.init_process_group("gloo")
comm = communicator()

# Every rank starts from the same float layers and inputs.
torch.manual_seed(0)
norm, up, down = nn.LayerNorm(256), nn.Linear(256, 1024), nn.Linear(1024, 256)
x, residual = torch.randn(2, 8, 256)

tokens, total = AddNormQuant(norm, "int8")(x, residual)
hidden = ColumnParallelLinear(up, "int8", comm=comm)(tokens).relu()
y = RowParallelLinear(down, "int8", comm=comm)(hidden, residual=total)

exact = total + down(up(norm(total)).relu())
if comm.rank == 0:
    print(f"{comm.size} ranks: {(y - exact).norm() / exact.norm():.2%} from the float layers")
dist.destroy_process_group()
