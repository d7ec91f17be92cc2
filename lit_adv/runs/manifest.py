"""What makes a run the run it is, and whether a folder's finished work fits a new command."""

from collections.abc import Iterator
from typing import Any

from lit_adv.core.errors import some
from lit_adv.runs.folder import Record

Manifest = dict[str, Any]


def differences(old: Manifest, new: Manifest, records: dict[str, Record]) -> Iterator[str]:
    """Each reason why the folder's images or scores are not those that the new command would give."""
    before, now = old["attack"], new["attack"]
    if before["class_path"] != now["class_path"]:
        yield f"the attack was {before['name']} and is now {now['name']}"
        return
    for name, value in now["settings"].items():
        # A setting that a later release adds is absent from the folder, and harmless at its default.
        if before["settings"].get(name, None if name in now["changed"] else value) != value:
            yield f"{name} was {before['settings'].get(name)} and is now {value}"
    for section in ("framing", "weights"):
        for name in old[section].keys() & new[section].keys():
            if old[section][name] != new[section][name]:
                change = f"was {old[section][name]} and is now {new[section][name]}"
                yield f"{name} {change}" if section == "framing" else f"the weights of {name} have changed"
    if before["layers"] != now["layers"]:
        yield f"the layers were {before['layers']} and are now {now['layers']}"
    if old["snapshots"] != new["snapshots"]:
        yield f"snapshots was {old['snapshots']} and is now {new['snapshots']}"
    yield from _changed_inputs(old["inputs"], new["inputs"], records)


def _changed_inputs(old: dict[str, Any], new: dict[str, Any], records: dict[str, Record]) -> Iterator[str]:
    # An image that could not be read may be mended or removed, and under a limit another takes its place.
    broken = {name for name, record in records.items() if "unreadable" in record}
    if gone := sorted(old.keys() - new.keys() - broken):
        yield f"the input images no longer include {some(gone)}"
    if len(added := sorted(new.keys() - old.keys())) > len(broken & old.keys() - new.keys()):
        yield f"the input images now also include {some(added)}"
    kept = [name for name in old if name in new and name not in broken]
    if edited := [name for name in kept if old[name][1] != new[name][1]]:
        yield f"the input image has changed for {some(edited)}"
    if relabelled := [name for name in kept if old[name][2:] != new[name][2:]]:
        yield f"the label or target has changed for {some(relabelled)}"


def merged(old: Manifest, new: Manifest) -> Manifest:
    """The new manifest, still listing the models and filters that earlier commands scored."""
    lists = {key: list(dict.fromkeys(old[key] + new[key])) for key in ("corruptions", "defences")}
    return new | lists | {key: old[key] | new[key] for key in ("models", "weights")}
