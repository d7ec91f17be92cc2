"""An audit is an ordinary run, with the checks before it and audit.json and the page after it."""

import os
import sys

import torch
from lightning.pytorch import LightningModule, Trainer
from pydantic import ValidationError

from lit_adv.attacks.base import Attack
from lit_adv.audit.attack import Audit
from lit_adv.audit.checks import sample_size
from lit_adv.audit.command import repeating_command
from lit_adv.audit.means import Attacker, listed
from lit_adv.audit.page import render_page
from lit_adv.audit.schema import Finding, Plan, Summary
from lit_adv.audit.summary import summarise
from lit_adv.audit.surrogates import load_surrogates
from lit_adv.core.batch import Batch
from lit_adv.core.errors import InputError, RunError
from lit_adv.data.samples import in_turns
from lit_adv.evaluation import ranks
from lit_adv.evaluation.callback import Evaluation

PLAN, SUMMARY, PAGE = "checks.json", "audit.json", "report.html"


class AuditRun(Evaluation):
    """The callback for an `Audit`. It keeps a run folder from which the same call resumes.

    Args:
        out: The run folder, which gets report.html and audit.json.
        min_accuracy: The audit passes if no robust accuracy is lower.
    """

    def __init__(self, out: str | os.PathLike[str], min_accuracy: float | None = None) -> None:
        super().__init__(out)
        if min_accuracy is not None and not 0 <= min_accuracy <= 1:
            raise InputError(f"min_accuracy is a share from 0 to 1, such as 0.4 for 40%, not {min_accuracy:g}.")
        self.min_accuracy = min_accuracy
        #: The content of audit.json, on every rank, once the audit is complete.
        self.summary: Summary | None = None
        self._audit: Audit | None = None

    def _bind(self, attack: Attack, data: object, device: torch.device) -> None:
        if not isinstance(attack, Audit):
            raise InputError(f"AuditRun needs an Audit, not {type(attack).__name__}.")
        # As a target too, because a surrogate with other classes than the data's would be given a new head.
        self._audit, self.targets = attack, attack.task.given.surrogates if attack.task else attack.members
        super()._bind(attack, data, device)

    @property
    def audit(self) -> Audit:
        assert self._audit
        return self._audit

    def open(self, attack: Attack, data: object, device: torch.device) -> None:
        if self._manifest is not None:
            return
        super().open(attack, data, device)
        try:
            for name in (SUMMARY, PAGE):
                (self.folder.path / name).unlink(missing_ok=True)
            self.audit.attacker = self._examine(device)
        except BaseException:
            self.close()
            raise

    def _examine(self, device: torch.device) -> Attacker:
        """The plan under which the finished images were made is kept, unless there is more to go by now."""
        sample, earlier = self._sample(), self._stored_plan() if self._reused else None
        if earlier and earlier.sample == sample.ids and not earlier.missing and (kept := self._following(earlier)):
            return kept
        print(f"Running the checks on {len(sample)} images.", file=sys.stderr)
        attacker = self.audit.examine(sample, device)
        if self._reused and (earlier is None or attacker.plan.adds_to(earlier)):
            print("The checks call for more than the finished images got, so all are attacked again.", file=sys.stderr)
            self.folder.withdraw_results()
            self.folder.replace_entries({})
            self._reused = 0
        if attacker.plan.means != ["gradient"]:
            print(f"Attacking by {listed(attacker.plan.means)}.", file=sys.stderr)
        self.folder.write_json(PLAN, attacker.plan.model_dump())
        return attacker

    def _sample(self) -> Batch:
        samples, rows = self.task.dataset.samples, {name: row for row, name in enumerate(self.task.ids)}
        batch = self.task.batch(rows[each.id] for each in in_turns(samples, 0)[: sample_size(len(samples))])
        if len(batch.unreadable) == len(batch):
            raise InputError(next(iter(batch.unreadable.values())))
        return batch.rows([row for row, name in enumerate(batch.ids) if name not in batch.unreadable])

    def _stored_plan(self) -> Plan | None:
        try:
            return Plan.model_validate_json((self.folder.path / PLAN).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def _following(self, plan: Plan) -> Attacker | None:
        """None if the plan's surrogates are no longer what they were."""
        surrogates, digests, _ = load_surrogates(list(plan.surrogates), self.task, self.task.probe)
        return self.audit.following(plan, surrogates) if digests == plan.surrogates else None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        ranks.together(lambda: None if trainer.is_global_zero else self._take_up_plan())

    def _take_up_plan(self) -> None:
        plan = self._stored_plan()
        self.audit.attacker = self._following(plan) if plan else None
        if not self.audit.attacker:
            raise RunError(f"Not every rank can read {self.folder.path / PLAN} and load the surrogates that it names.")

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        ranks.together(lambda: self._report() if trainer.is_global_zero else None)
        self.summary = trainer.strategy.broadcast(self.summary)

    def _report(self) -> None:
        assert self.audit.attacker
        stored = self.folder.records()
        records = [stored[name] for name in self.task.ids]
        findings = [Finding.model_validate(record.findings) for record in records]
        command = repeating_command(self.audit, self.task, self.folder.path, self.min_accuracy)
        self.summary = summarise(self.audit, self.audit.attacker.plan, self.task, findings, self.min_accuracy, command)
        self.folder.write_text(PAGE, [render_page(self.summary, self.task, self.folder, records, findings)])
        self.folder.write_json(SUMMARY, self.summary.model_dump())

    def close(self) -> None:
        if self._audit:
            self._audit.attacker = None
        super().close()
