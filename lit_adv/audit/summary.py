"""From each image's finding to audit.json and the verdict."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from lit_adv.attacks.task import Task
from lit_adv.audit.attack import Audit
from lit_adv.audit.command import eps_text
from lit_adv.audit.means import GRADIENTS, listed
from lit_adv.audit.schema import Budget, ClassResult, Finding, Plan, Summary
from lit_adv.core.batch import UNKNOWN
from lit_adv.engine.spaces import whole_levels
from lit_adv.metrics.rates import wilson_interval
from lit_adv.reporting.table import Table, percent

NORMS = {"linf": "L∞", "l2": "L2"}
UPPER_BOUND = "Each robust accuracy is an upper bound: a stronger attack may break more images, and never fewer."


def summarise(
    audit: Audit, plan: Plan, task: Task, findings: Sequence[Finding], min_accuracy: float | None, command: str | None
) -> Summary:
    count, right = len(findings), sum(each.right for each in findings)
    budgets = [_budget(level, eps, findings, plan) for level, eps in enumerate(audit.eps)]
    failed = next((each for each in budgets if each.robust_accuracy < (min_accuracy or 0)), None)
    shown = failed or min(budgets, key=lambda each: each.robust_images)
    verdict = (
        f"The model is right on {right / count:.1%} of {count:,} clean images, and under attack at eps "
        f"{eps_text(shown.eps)} on {f'at most {shown.robust_accuracy:.1%}' if shown.robust_images else 'none of them'}"
    )
    if min_accuracy is not None:
        verdict += f", which {'is below' if failed else 'meets'} the required {100 * min_accuracy:g}%"
    asked = "answers" in plan.means or any(each.queries_per_image for each in budgets)
    queries = audit.queries if asked else None
    return Summary(
        images=count,
        clean_accuracy=right / count,
        clean_interval=_interval(right, count),
        budgets=budgets,
        verdict=f"{verdict}.",
        min_accuracy=min_accuracy,
        passed=None if min_accuracy is None else not failed,
        model=audit.members[0].name,
        norm=audit.norm,
        means=plan.means,
        queries=queries,
        checks=plan.checks,
        checks_work=round(plan.work),
        caveats=_caveats(audit, plan, task, queries),
        notes=task.notes,
        classes=_classes(audit.eps, findings, task),
        command=command,
    )


def class_name(task: Task, index: int) -> str:
    """A model that gives only classes may give any number."""
    return task.class_names[index] if 0 <= index < len(task.class_names) else str(index)


def _interval(hits: int, count: int) -> tuple[float, float]:
    return wilson_interval(hits, count) or (0, 1)


def _budget(level: int, eps: float, findings: Sequence[Finding], plan: Plan) -> Budget:
    robust, spent = sum(each.holds(eps) for each in findings), [each.spent[level] for each in findings]
    return Budget(
        eps=eps,
        robust_accuracy=robust / len(findings),
        interval=_interval(robust, len(findings)),
        robust_images=robust,
        work_per_image=round(fmean(each.work for each in spent), 3),
        queries_per_image=round(fmean(each.queries for each in spent), 3),
        broken_by=Counter(sorted(each.broken_by for each in findings if each.broken_by and each.broken_at == eps)),
        single_draw_accuracy=round(fmean(each.share_right for each in spent), 4) if plan.is_random else None,
    )


def _classes(budgets: Sequence[float], findings: Sequence[Finding], task: Task) -> list[ClassResult]:
    by_label = defaultdict(list)
    for finding in findings:
        by_label[finding.label].append(finding)
    return [
        ClassResult(
            index=label,
            name=class_name(task, label),
            images=len(own),
            clean_accuracy=fmean(each.right for each in own),
            robust_accuracy=[fmean(each.holds(eps) for each in own) for eps in budgets],
        )
        for label, own in sorted(by_label.items())
    ]


def _caveats(audit: Audit, plan: Plan, task: Task, queries: int | None) -> list[str]:
    caveats = [UPPER_BOUND]
    if not set(plan.means) & set(GRADIENTS):
        caveats.append(
            f"No gradient could be had, so the model was attacked only by {listed(plan.means)}. "
            "Such a bound is loose: someone who has the weights will break more."
        )
    if queries is not None:
        caveats.append(f"The budget was {queries:,} queries for each image at each eps; --queries raises it.")
    caveats += [f"Nothing was transferred from {name}. {why}" for name, why in plan.missing.items()]
    if unlabelled := sum(label == UNKNOWN for label in task.dataset.labels):
        caveats.append(f"{unlabelled:,} images have no label, so the model's own answer counts as right for them.")
    for eps in audit.eps if audit.norm == "linf" else ():
        if eps * 255 - whole_levels(eps) > 0.01:
            caveats.append(f"Images have 8 bits, so eps {eps_text(eps)} allows {whole_levels(eps):.0f}/255.")
    return caveats


def summary_table(summary: Summary) -> Table:
    rows = [["clean", percent(summary.clean_accuracy, summary.clean_interval), ""]]
    for each in summary.budgets:
        rows.append([eps_text(each.eps), percent(each.robust_accuracy, each.interval), f"{each.work_per_image:,.0f}"])
    fired = [f"Check fired: {each.found} {each.response}".strip() for each in summary.checks if each.fired]
    model = f"The model is {summary.model}, and the norm is {NORMS[summary.norm]}."
    notes = [model, *(fired or ["No check fired."]), *summary.caveats]
    return Table(summary.verdict, ["eps", "accuracy % (95% interval)", "work per image"], rows, notes)
