import re
import shutil
import subprocess
from statistics import fmean, stdev

import numpy as np
import pytest
import yaml
from rich.cells import cell_len
from scipy import stats

from lit_adv import InputError
from lit_adv.reporting.figures import plots
from lit_adv.reporting.layout import Layout
from lit_adv.reporting.names import short_names
from lit_adv.reporting.plots import Panel, Plot, Series
from lit_adv.reporting.report import write_report
from lit_adv.reporting.runs import load_runs
from lit_adv.reporting.significance import holm
from tests.reporting.made_up import CNNS, DEFENCE, RIGHT, SURROGATES, VITS, lines, made_up
from tests.reporting.test_report import HOSTILE

FIRST = SURROGATES[0]
GROUPS = {"CNNs": CNNS[:2], "Transformers": ["vit_base", "swin_tiny"], "Defence": [f"resnet18 + {DEFENCE}"]}


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("lit_adv.reporting.report.plots", lambda *_: [])


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """The folder, and the outcomes by surrogate, attack and seed."""
    folder, made = tmp_path_factory.mktemp("paper"), {}
    for surrogate in SURROGATES:
        for attack, rate, seeds in (("Base", 0.4, [0]), ("New", 0.6, [0, 1, 2])):
            made[surrogate, attack] = [
                made_up(
                    folder / f"{len(made)}-{seed}", attack, rate, surrogate, defended=True, prefix=attack[3:], seed=seed
                )
                for seed in seeds
            ]
    return folder, made


def rate(outcome, models):
    return fmean(outcome[0][model][RIGHT[model]].mean() for model in models)


def test_seeds_are_one_row_and_each_group_has_its_own_mean(paper, tmp_path):
    folder, made = paper
    (table,) = write_report([folder], tmp_path, layout=Layout(columns=GROUPS))
    found = lines(tmp_path / "table.csv")
    for key, models in ((CNNS[0], CNNS[:1]), ("Mean of Transformers", VITS), ("Mean", CNNS[:2] + VITS)):
        line, rates = found[FIRST, "New", key], [rate(each, models) for each in made[FIRST, "New"]]
        assert [float(line[name]) for name in ("value", "sd", "seeds")] == pytest.approx(
            [fmean(rates), stdev(rates), 3]
        )
        assert float(line["low"]) < float(line["value"]) < float(line["high"])
    assert [key[2] for key in found if key[:2] == (FIRST, "Base") and "behind" in key[2]] == [
        f"{CNNS[0]} behind {DEFENCE}"
    ]
    assert "The mean of Transformers is over vit_base, swin_tiny." in table.notes
    assert any("Base from resnet50 has 1" in note for note in table.notes)
    bold = {row[1] for row in table.rows if any(entry.bold for entry in row[2:])}
    assert bold == {"New"}


def test_a_copy_of_a_run_is_no_further_seed(tmp_path):
    for name in "ab":
        made_up(tmp_path / name, "Base", 0.4)
    assert "±" not in write_report([tmp_path])[0].markdown()


def test_differences_pair_the_same_images_whatever_their_names(paper, tmp_path):
    folder, made = paper
    write_report([folder], tmp_path, ["success_rate", "l2", "sdm"], "Base", Layout(columns=CNNS[:2]))
    found, model = lines(tmp_path / "differences.csv"), CNNS[0]
    for line, values in (
        (found[FIRST, "New", model], lambda each: each[0][model][RIGHT[model]]),
        (lines(tmp_path / "differences-l2.csv")[FIRST, "New", ""], lambda each: each[1]),
    ):
        test = stats.ttest_rel(*(np.mean([values(each) for each in made[FIRST, name]], 0) for name in ("New", "Base")))
        assert [float(line[key]) for key in ("low", "high", "p")] == pytest.approx(
            [*test.confidence_interval(), test.pvalue]
        )
    assert len(found) == 6 and "for 6 comparisons" in (tmp_path / "table.md").read_text()
    assert [float(line["p_holm"]) for line in found.values()] == holm([float(line["p"]) for line in found.values()])


@pytest.mark.parametrize(
    "metric", ["accuracy", "error_rate", "added_error", "delta_accuracy", "destruction_rate", "psnr"]
)
def test_a_difference_from_the_records_is_that_of_the_tables_cells(paper, tmp_path, metric):
    write_report([paper[0]], tmp_path, [metric], "Base")
    cells, differences = lines(tmp_path / "table.csv"), lines(tmp_path / "differences.csv")
    assert differences
    for (surrogate, _, model), line in differences.items():
        new, base = (float(cells[surrogate, name, model]["value"]) for name in ("New", "Base"))
        assert float(line["difference"]) == pytest.approx(new - base)


def test_a_swept_baseline_is_met_at_the_same_setting(tmp_path):
    for attack in ("Base", "New"):
        for levels in (4, 8):
            made_up(tmp_path / f"runs/{attack}{levels}", attack, levels / 10, eps=levels / 255)
    write_report([tmp_path / "runs"], tmp_path / "out", against="Base")
    found = lines(tmp_path / "out/differences.csv").values()
    assert {(line["attack"], line["against"], line["p"]) for line in found} == {
        (f"New, eps {levels}/255", f"Base, eps {levels}/255", "1.0") for levels in (4, 8)
    }
    (tmp_path / "runs/New4/run.json").unlink()
    with pytest.raises(InputError, match="New4 has lost some"):
        write_report([tmp_path / "runs"], against="Base")


def test_six_targets_fit_a_terminal_and_no_figure_is_cut(cli, paper, tmp_path):
    for surrogate in SURROGATES:
        for seed in (0, 1):
            made_up(tmp_path / f"six/{surrogate}{seed}", "FastTransfer", 0.7, surrogate, seed=seed)
    for folder, blocks in ((tmp_path / "six", 1), (paper[0], 2)):
        printed = cli("report", folder, "--out", "report").out
        assert max(map(cell_len, printed.splitlines())) <= 120
        assert len(re.findall("^─+$", printed, re.MULTILINE)) == blocks
        assert all(
            f"{100 * float(line['value']):.1f}" in printed for line in lines(tmp_path / "report/table.csv").values()
        )


def test_a_layout_chooses_names_order_and_intervals(paper):
    layout = Layout(names={"New": "Ours", "resnet18": "RN-18"}, rows=["Ours", "Base"], surrogates=["inception_v3"])
    layout = layout.model_copy(update={"columns": {"": ["swin_tiny", "RN-18"]}, "extras": ["l2"], "intervals": False})
    (table,) = write_report([paper[0]], layout=layout)
    assert table.header == ["Attack", "swin_tiny", "RN-18", "Mean", "L2"]
    assert [row[0] for row in table.rows] == ["Clean accuracy", "Ours", "Base"]
    assert "(" not in "".join(line for line in table.markdown().splitlines() if line.startswith("|"))


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("colums: []", [], "Did you mean columns"),
        ("columns: [resnet81]", [], "Did you mean resnet18"),
        ("columns: [resnet18 + jpeg:50]", [], "jpeg:75"),
        ("names: {Nev: x}", [], "Did you mean New"),
        ("rows: [New]\nrows: [Base]", [], "given twice"),
        ("extras: [speed]", [], "'speed'"),
        ("- New", [], "not a layout"),
        ("", ["--against", "Bass"], "Did you mean Base"),
        ("rows: [Base]", ["--against", "Base"], "No other row"),
        ("", ["--against", "Base", "--metric", "sdm"], "sdm has none"),
        ("", ["--metric", "lpips"], "--eval.perceptual true"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(cli, paper, tmp_path, text, options, cause):
    (tmp_path / "layout.yaml").write_text(text)
    assert cause in cli("report", paper[0], "--layout", "layout.yaml", "--out", "out", *options, status=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_layouts_names_stay_text_in_a_two_column_paper(cli, paper, tmp_path):
    hostile = HOSTILE + " ^^M\n«þ» \x1b[31m"
    layout = {"names": dict.fromkeys(["New", "resnet18", FIRST, DEFENCE], hostile), "title": hostile}
    (tmp_path / "layout.yaml").write_text(yaml.safe_dump(layout | {"columns": {hostile: CNNS[:2], **GROUPS}}))
    assert "\x1b" not in cli("report", paper[0], "--layout", "layout.yaml", "--against", "Base", "--out", ".").out
    document = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "paper.tex").write_text(document + r"\begin{document}\input{table}\input{differences}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert "Overfull \\hbox" not in (tmp_path / "paper.log").read_text("latin-1")
    assert "<b>" not in (tmp_path / "differences.md").read_text()


def test_short_names_never_stand_for_two_models():
    timm = ["vit_base_patch16_224.a", "vit_base_patch32_224.a", "resnet50.a1", "resnet50.tv", "inception_v3.tf_adv"]
    others = {
        "resnet18@/x/robust.pt:size=32": ("resnet18@robust.pt", "resnet18@robust"),
        "nets/net.py:Net@w.pt": ("net.py:Net@w.pt", "Net@w"),
        "hf:google/vit-small-patch16-224": ("hf:google/vit-small-patch16-224", "vit-small"),
        "ViT-B/16 v1.5": ("timm/vit_base_patch16_224.b", "ViT-B/16 v1.5"),
        "vgg16.tv behind jpeg:75": ("timm/vgg16.tv", "vgg16 behind jpeg:75"),
    }
    found = short_names({name: f"timm/{name}" for name in timm} | {name: each[0] for name, each in others.items()})
    assert list(found.values()) == [timm[0][:-2], timm[1][:-2], *timm[2:], *(each[1] for each in others.values())]


def test_any_swept_setting_is_an_axis_of_the_chosen_metric(tmp_path):
    made = {
        (weight, loss): [
            made_up(tmp_path / f"{weight}{loss}{seed}", "New", weight / 20, weight=weight, loss=loss, seed=seed)
            for seed in (0, 1)
        ]
        for weight in (10, 9)
        for loss in ("ce", "logit")
    }
    drawn = dict(plots(load_runs([tmp_path])[0], ["l2"], Layout()))
    assert {"l2-by-loss", "success-by-weight"} < drawn.keys() and not any("seed" in name for name in drawn)
    for name, read in (("l2", lambda each: each[1].mean()), ("mean-success", lambda each: rate(each, CNNS + VITS))):
        series = drawn[f"{name}-by-weight"].panels[0].series[0]
        assert (series.label, series.x) == ("New, loss ce", [9, 10])
        assert series.y == pytest.approx([fmean(map(read, made[weight, "ce"])) for weight in (9, 10)])


@pytest.mark.parametrize("x", [[11, 13], [12, 12], [3, 40], [1, 1e5], [0.001, 0.002], ["a", "b"]])
def test_an_axis_has_numbers_and_the_legend_lists_attacks_and_surrogates_once(x):
    series = [Series(attack, x, [0.1, 0.2], variant=surrogate) for attack in "ABCD" for surrogate in "rst"]
    figure = Plot("x", "y", [Panel("", series)], log_x=True).draw()
    (axes,) = figure.axes
    low, high = axes.get_xlim()
    assert len({tick.get_text() for tick in axes.get_xticklabels() if low <= tick.get_position()[0] <= high}) >= 2
    assert len(figure.legends[0].texts) == 7
