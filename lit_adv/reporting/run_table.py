"""The table that one run prints."""

from typing import cast

from lit_adv.core.errors import some
from lit_adv.reporting.table import Table, fixed, passes_text, percent
from lit_adv.runs.results import Interval, ModelResults, Rates, Results, Transfer


def attack_name(results: Results) -> str:
    attack = results["attack"]
    return str(results["label"] or attack["name"]) + (f" ({attack['variant']})" if attack["variant"] else "")


def run_table(results: Results) -> Table:
    quality, transfer, models = results["quality"], results["transfer"], results["models"]
    reconstructed = quality["baseline_ssim"] < 1
    rows = []
    for name, model in models.items():
        marks = " (random)" * model["random"] + " †" * (name in results["carried_over"]) + " *" * model["white_box"]
        rows.append({"Model": name + marks, **_scores(model, reconstructed)})
        for defence, rates in model["defences"].items():
            rows.append({"Model": f"  behind {defence} (unknown to the attack)", **_rates(rates)})
        for corruption, rate in model["destruction_rate"].items():
            interval = model["intervals"]["destruction_rate"][corruption]
            rows.append({"Model": f"  after {corruption}", "Destroyed": percent(rate, interval)})
    if transfer["models"] > 1:
        rows.append({"Model": "Mean transfer", **_rates(transfer)})
    header = list(dict.fromkeys(key for row in rows for key in row))

    start = f" (reconstruction {quality['baseline_ssim']:.3f})" if reconstructed else ""
    passes = passes_text(results["passes_per_image"], results["work_per_image"])
    notes = [
        f"SSIM {quality['ssim']:.3f}{start}, PSNR {fixed(quality['psnr'], 1)} dB, L2 {quality['l2']:.2f}, "
        f"L∞ {255 * quality['linf']:.0f}/255. Passes per image: {passes}.",
        "* White-box, and left out of the mean. Rates are percentages, with 95% intervals.",
    ]
    if results["data"]["labels"] != "given":
        notes.append(f"The labels are {results['data']['labels']} by the surrogate, so accuracy is agreement with it.")
    if backbones := results.get("backbones"):
        lpips, fid = fixed(quality["lpips"], 3), fixed(quality["fid"], 1)
        notes.append(f"LPIPS {lpips} with {backbones['lpips']}, FID {fid} with {backbones['fid']}.")
    if any(model["defences"] for model in models.values()):
        notes.append("The attack did not know the defences, so they may be far weaker. --defence attacks through one.")
    notes += caveats(results, "† ") + results["notes"]
    if results["reused"]:
        notes.append(f"Reused {results['reused']} of {images(results['images'])} from an earlier command.")
    title = f"{attack_name(results)} from {' + '.join(results['attack']['surrogates'])}, {images(results['images'])}"
    return Table(title, header, [[row.get(key, "") for key in header] for row in rows], notes)


def caveats(results: Results, carried_over_mark: str = "") -> list[str]:
    """What a reader must know before taking a low rate of success for robustness."""
    models, attack, notes = results["models"], results["attack"], []
    if stalled := results["stalled"]:
        notes.append(f"{stalled} of {images(results['images'])} gave no gradient, and so were not attacked.")
    if stalled is None and results["quality"]["linf"] == 0 and attack["settings"].get("eps") != 0:
        notes.append("An earlier release returned every image unchanged. Run its command again.")
    if kin := [name for name, model in models.items() if model["white_box"] and name not in attack["surrogates"]]:
        notes.append(f"With a surrogate's weights, but not attacked directly: {some(kin)}.")
    if random := [name for name, model in models.items() if model["random"]]:
        notes.append(f"Random, so each figure is for one draw, shared with the clean image: {some(random)}.")
    if never_right := [name for name, model in models.items() if not model["clean_accuracy"]]:
        notes.append(f"Right on no clean image, and left out of the mean success: {some(never_right)}.")
    if earlier := results["carried_over"]:
        notes.append(
            f"{carried_over_mark}Scored by an earlier command, and may have changed since: {', '.join(earlier)}."
        )
    return notes


def images(count: int) -> str:
    return f"{count} image{'s' * (count != 1)}"


def _rates(scores: Rates | Transfer) -> dict[str, str]:
    plain = {"Clean acc.": "clean_accuracy", "Accuracy": "accuracy"}
    with_interval = {"Success": "success_rate", "On target": "targeted_success_rate"}
    return {
        title: percent(
            cast(float | None, scores.get(key)),
            cast(Interval, scores["intervals"].get(key)) if title in with_interval else None,
        )
        for title, key in (plain | with_interval).items()
        if key in scores
    }


def _scores(model: ModelResults, reconstructed: bool) -> dict[str, str]:
    cells = _rates(model) | {"ΔAcc": percent(model["delta_accuracy"]), "SDM": fixed(model["sdm"], 1)}
    if reconstructed:
        cells |= {
            "SDM vs clean": fixed(model["sdm_against_clean"], 1),
            "Recon. acc.": percent(model["baseline_accuracy"]),
        }
    return cells
