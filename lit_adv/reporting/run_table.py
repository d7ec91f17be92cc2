"""The table that one run prints."""

from typing import Any

from lit_adv.evaluation.summary import Results
from lit_adv.reporting.table import Table, fixed, passes_text, percent


def attack_name(results: Results) -> str:
    attack = results["attack"]
    return str(results["label"] or attack["name"]) + (f" ({attack['variant']})" if attack["variant"] else "")


def run_table(results: Results) -> Table:
    quality, transfer, models = results["quality"], results["transfer"], results["models"]
    reconstructed = quality["baseline_ssim"] < 1
    rows = []
    for name, model in models.items():
        rows.append({"Model": name + " *" * model["white_box"], **_scores(model, reconstructed)})
        rows += [{"Model": f"  behind {defence}", **_rates(rates)} for defence, rates in model["defences"].items()]
        for corruption, rate in model["destruction_rate"].items():
            interval = model["intervals"]["destruction_rate"][corruption]
            rows.append({"Model": f"  after {corruption}", "Destroyed": percent(rate, interval)})
    if transfer["models"] > 1:
        rows.append({"Model": "Mean transfer", **_rates(transfer)})
    header = list(dict.fromkeys(key for row in rows for key in row))

    start = f" (reconstruction {quality['baseline_ssim']:.3f})" if reconstructed else ""
    notes = [
        f"SSIM {quality['ssim']:.3f}{start}, PSNR {fixed(quality['psnr'], 1)} dB, L2 {quality['l2']:.2f}, "
        f"L∞ {255 * quality['linf']:.0f}/255. Passes per image: {passes_text(results)}.",
        "* White-box, and left out of the mean. Rates are percentages, with 95% intervals.",
    ]
    if results["data"]["labels"] != "given":
        notes.append(f"The labels are {results['data']['labels']} by the surrogate, so accuracy is agreement with it.")
    title = f"{attack_name(results)} from {' + '.join(results['attack']['surrogates'])}, {images(results['images'])}"
    return Table(title, header, [[row.get(key, "") for key in header] for row in rows], notes)


def images(count: int) -> str:
    return f"{count} image{'s' * (count != 1)}"


def _rates(scores: dict[str, Any]) -> dict[str, str]:
    plain = {"Clean acc.": "clean_accuracy", "Accuracy": "accuracy"}
    with_interval = {"Success": "success_rate", "On target": "targeted_success_rate"}
    return {title: percent(scores[key]) for title, key in plain.items() if key in scores} | {
        title: percent(scores[key], scores["intervals"].get(key))
        for title, key in with_interval.items()
        if key in scores
    }


def _scores(model: dict[str, Any], reconstructed: bool) -> dict[str, str]:
    cells = _rates(model) | {"ΔAcc": percent(model["delta_accuracy"]), "SDM": fixed(model["sdm"], 1)}
    if reconstructed:
        cells |= {
            "SDM vs clean": fixed(model["sdm_against_clean"], 1),
            "Recon. acc.": percent(model["baseline_accuracy"]),
        }
    return cells
