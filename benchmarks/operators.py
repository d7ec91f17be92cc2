"""Where an attack's time goes on a CPU, by torch operator: `operators ATTACK SURROGATE BATCH`."""

import argparse

import torch
from torch.profiler import profile

import lit_adv
from benchmarks.overhead import SHORT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("attack")
    parser.add_argument("surrogate")
    parser.add_argument("batch", type=int)
    parser.add_argument("--full", action="store_true", help="the default settings, in place of about ten passes")
    options = parser.parse_args()
    attack = getattr(lit_adv, options.attack)(
        options.surrogate, **({} if options.full else SHORT.get(options.attack, {}))
    )
    side = attack.members[0].size
    images = torch.rand(options.batch, 3, side, side, generator=torch.Generator().manual_seed(0))
    attack(images)
    with profile() as profiler:
        attack(images)
    spent = {event.key: event.self_cpu_time_total for event in profiler.key_averages()}
    total = sum(spent.values())
    spent["convolutions"] = sum(spent.pop(name) for name in list(spent) if "convolution" in name)
    print(f"{total / 1e6:.2f} s in all")
    for name in sorted(spent, key=spent.__getitem__, reverse=True)[:12]:
        print(f"{spent[name] / total:4.0%} {name}")


if __name__ == "__main__":
    main()
