"""One rank of a real two-rank job on loopback, in which each loop trains in turn: `ranks.py RANK FOLDER`."""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.fsdp import fully_shard

from profviz.integrations import lightning, transformers
from tests.integrations import lit, models

SHARDS_ON_A_CPU = hasattr(torch.cpu.Stream, "record_event")


class Started(LightningEnvironment):
    """The test has started the processes, and they have met already."""

    main_port = 0


class Sharded(lit.Lit):
    def configure_model(self):
        for module in (self.net[0], self.net[2], self.net):
            fully_shard(module, mesh=self.device_mesh["data_parallel"])


def main(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    store = dist.FileStore(f"{folder}/store", 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))

    callback = transformers.ProfileCallback(path=f"{folder}/trainer", stacks=False)
    models.trainer(f"{folder}/out", callback, max_steps=2, ddp_backend="gloo", save_strategy="steps").train()

    for name, model, strategy in (
        ("ddp", lit.Lit(), "ddp"),
        ("fsdp", Sharded(), ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)),
    ):
        if name == "fsdp" and not SHARDS_ON_A_CPU:
            continue
        callback = lightning.ProfileCallback(path=f"{folder}/{name}.profviz", stacks=False)
        loop = lit.trainer(folder, callback, devices=2, strategy=strategy, plugins=[Started()])
        loop.fit(model, lit.batches(4))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
