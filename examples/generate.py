"""Generates text from a model that is split among the ranks: `torchrun --nproc-per-node 2 generate.py MODEL PROMPT`."""

import sys

import torch.distributed as dist
from transformers import AutoTokenizer

import qfuse.torch

name, prompt = sys.argv[1:]
dist.init_process_group("gloo")
comm = qfuse.torch.communicator()

tokenizer = AutoTokenizer.from_pretrained(name)
model = qfuse.torch.load(name, "int8", comm=comm)
tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=20)
if comm.rank == 0:
    print(tokenizer.decode(tokens[0]))
dist.destroy_process_group()
