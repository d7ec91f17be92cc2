"""What a command keeps of a run folder. Only the first rank writes the outcome."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
import yaml

from lit_adv.core.errors import some
from lit_adv.core.files import RUN_MARKER
from lit_adv.evaluation.scoring import Scorer
from lit_adv.evaluation.spot_check import repeats_answers
from lit_adv.runs import resuming
from lit_adv.runs.folder import RunFolder, manifest_digest
from lit_adv.runs.schema import FEATURES, Entry, Manifest, Record, defended_clean


@dataclass
class Plan:
    folder: RunFolder
    manifest: Manifest
    scorer: Scorer
    #: The finished images, with only those scores that still hold.
    records: dict[str, Record] = field(default_factory=dict)
    #: Whether that is less than the folder holds.
    discards: bool = False
    #: What becomes of earlier work, in sentences for the user.
    notes: list[str] = field(default_factory=list)

    def is_finished(self) -> bool:
        """Whether the command has nothing left to do."""
        results = self.folder.results()
        if self.discards or not results or results["run_digest"] != manifest_digest(self.manifest):
            return False
        return all(name in self.records and not self.scorer.lacks(self.records[name]) for name in self.manifest.inputs)

    def begin(self, config: Mapping[str, object]) -> None:
        """In this order, a kill at any moment leaves no old score under the new manifest."""
        if self.discards:
            self.folder.withdraw_results()
            self.folder.replace_entries(dict[str, Entry](self.records))
        else:
            self.folder.compact()
        self.folder.write_json(RUN_MARKER, self.manifest.model_dump())
        self.folder.write_text("config.yaml", [yaml.safe_dump(config, sort_keys=False, allow_unicode=True)])


def plan(folder: RunFolder, new: Manifest, scorer: Scorer, device: torch.device) -> Plan:
    """Refuses a folder whose finished images are not this command's."""
    old, entries = folder.manifest(), folder.entries()
    records = {name: entry for name, entry in entries.items() if isinstance(entry, Record)}
    if not old or not records:
        return Plan(folder, new, scorer, discards=bool(entries))

    def swapped(name: str) -> bool:
        return new.models[name].opaque and not repeats_answers(scorer.models[name], name, folder, records, device)

    found = list(resuming.differences(old, new, entries.keys() - records.keys()))
    if found := found or [resuming.answers_differently(n) for n in new.attack.surrogates if swapped(n)]:
        raise resuming.OtherRun(f"{folder.path} holds another run: {'; '.join(found)}. Choose another --out.")

    changed = [name for name in old.targets if name in new.models and _has_changed(name, old, new)]
    changed += [name for name in new.filters if name in old.weights and old.filters.get(name) != new.filters[name]]
    # What cannot be read is trusted only to finish the run that it began.
    results = folder.results()
    finished = results and results["run_digest"] in (None, manifest_digest(old))
    opaque = [name for name, each in new.models.items() if each.opaque and name in old.models and name not in changed]
    unchecked = [name for name in opaque if finished or (name in new.targets and swapped(name))]
    dropped = resuming.doubtful(old, new)
    stale = [*changed, *unchecked, *dropped]
    kept = {name: record for name, record in records.items() if _is_intact(folder, record, old)}
    for record in kept.values():
        _forget(record, stale)
    unmeasured = [each for each in kept.values() if FEATURES in each.files and not folder.read_png(FEATURES, each)]
    for record in unmeasured:
        record.quality.lpips = None
        del record.files[FEATURES]
    notes = [f"Reusing {len(kept)} of {len(new.inputs)} images from {folder.path}."]
    notes += [f"Scoring again what has changed since: {some(changed)}."] * bool(changed)
    notes += [f"Scoring again what may have changed unseen: {some(unchecked)}."] * bool(unchecked)
    notes += [f"Dropping the scores of {some(dropped)}, which may have changed and this command does not name."] * bool(
        dropped
    )
    manifest = resuming.merged(old, new, [*changed, *dropped])
    return Plan(folder, manifest, scorer, kept, bool(stale or unmeasured) or len(kept) < len(entries), notes)


def _has_changed(name: str, old: Manifest, new: Manifest) -> bool:
    return resuming.model_change(name, old.models[name], new.models[name]) is not None


def _is_intact(folder: RunFolder, record: Record, manifest: Manifest) -> bool:
    saved = all(folder.read_png(kind, record) for kind in {"images", *record.files} - {"clean", FEATURES})
    return saved and not resuming.never_attacked(record, manifest.attack)


def _forget(record: Record, names: Iterable[str]) -> None:
    """Drop the scores of some models and filters."""
    for name in names:
        record.predictions.pop(name, None)
        for row in record.predictions.values():
            row.pop(name, None)
            row.pop(defended_clean(name), None)
