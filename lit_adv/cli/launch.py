"""Ranks that SLURM or torchrun has started, as Lightning needs to be told of them."""

import os

from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

from lit_adv.core.errors import InputError


def adopt_launch() -> dict[str, int]:
    """The Trainer's `devices` and `num_nodes` if a launcher has started the ranks, and else nothing.

    SLURM's tasks become plain ranks. Lightning's own support is for training: it starts no rank beside a single task,
    and it loads and writes `hpc_ckpt` files in the working folder.
    """
    launch: dict[str, int] = {}
    if TorchElasticEnvironment.detect():
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        launch = {"devices": devices, "num_nodes": int(os.environ["WORLD_SIZE"]) // devices}
    elif SLURMEnvironment.detect() and (tasks := int(os.environ["SLURM_NTASKS"])) > 1:
        nodes = int(os.environ.get("SLURM_NNODES", 1))
        if tasks % nodes or "," in os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""):
            raise InputError(f"SLURM's {tasks} tasks are not spread evenly over {nodes} nodes. Use --ntasks-per-node.")
        launch = {"devices": tasks // nodes, "num_nodes": nodes}
        os.environ["SLURM_NTASKS_PER_NODE"] = str(tasks // nodes)
        slurm = SLURMEnvironment()
        os.environ.update(
            MASTER_ADDR=slurm.main_address,
            MASTER_PORT=str(slurm.main_port),
            LOCAL_RANK=str(slurm.local_rank()),
            NODE_RANK=str(slurm.node_rank()),
        )
    os.environ.pop("SLURM_NTASKS", None)
    return launch
