import json
import re
from html.parser import HTMLParser

import pytest
from builders import tapwood

from tapwood.explain.words import INDEL_DESCRIPTIONS
from tapwood.model.file import load_model, save_model
from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.jobs import reports as report_jobs

HOSTILE = ['"><img src=x onerror=alert(1)>', "</svg><script>", r"$\frac{$", "{{ 7 * 7 }} &amp; 样本", "001"]
SECTIONS = ["samples", "warnings", "fragment-lengths", "m-bias", "methylation", "slippage"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.source, self.tags, self.texts = text, [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def having(self, name, key):
        return [attributes[key] for tag, attributes in self.tags if name in (tag, "*") and key in attributes]


@pytest.fixture(scope="module")
def made(demo, tmp_path_factory):
    """The QC of a sample and of one without a usable read, and the first one's evaluation."""
    folder = tmp_path_factory.mktemp("report")
    reads, common = demo / "control.bam", ["-r", demo / "reference.fa", "-l", "demo3"]
    truth = ["--truth", demo / "control.truth.vcf.gz", "--confident", demo / "control.confident.bed"]
    unmasked = "--nOT=0,0,0,0", "--nOB=0,0,0,0"  # for a warning
    assert tapwood("qc", reads, *common, *unmasked, "--json", folder / "full.json") == 0
    assert tapwood("qc", reads, *common, "-q", 255, "--json", folder / "empty.json") == 0
    assert tapwood("call", reads, *common, "-o", folder / "a.vcf") == 0
    assert tapwood("evaluate", folder / "a.vcf", *common, *truth, "--json", folder / "evaluation.json") == 0
    return folder


def named(made, folder, names, kind="full"):
    summary, paths = json.loads((made / f"{kind}.json").read_text()), []
    for number, name in enumerate(names):
        paths.append(folder / f"{kind}{number}.json")
        paths[-1].write_text(json.dumps(summary | {"sample": name}))
    return paths


def page_of(paths, evaluations=None, comparison=None, **run):
    output, status = paths[0].with_name("report.html"), paths[0].with_name("status.tsv")
    report_jobs.report(paths, evaluations or {}, {}, STARTER_MODEL, comparison, run, output, status)
    return Page(output.read_text(encoding="utf-8"))


@pytest.mark.slow
def test_the_page_stands_alone_and_keeps_names_as_text(made, tmp_path):
    page = page_of(named(made, tmp_path, HOSTILE), {HOSTILE[1]: str(made / "evaluation.json")})
    assert set(HOSTILE) <= set(page.texts)
    assert [tag for tag, _ in page.tags if tag in ("script", "img", "link")] == ["script"]
    links = [link for key in ("src", "href", "xlink:href") for link in page.having("*", key)]
    links += re.findall(r"url\((.*?)\)", page.source)
    ids = page.having("*", "id")
    assert {link.removeprefix("#") for link in links} <= set(ids)
    assert len(set(ids)) == len(ids)

    assert page.having("section", "id") == [*SECTIONS, "accuracy", "importance", "run"]
    summary, evaluation = (json.loads((made / f"{name}.json").read_text()) for name in ("full", "evaluation"))
    assert page.texts.count(f"{summary['background_rate']:.2%}") == len(HOSTILE) + 1  # and the median
    assert f"{evaluation['snv']['genotype']['f1']:.4f}" in page.texts
    assert set(Page(page.source[page.source.index('id="accuracy"') :]).having("g", "data-sample")) == {"1"}


@pytest.mark.slow
def test_indels_have_their_own_accuracy_and_forest(made, tmp_path):
    evaluation = json.loads((made / "evaluation.json").read_text())
    evaluation["indel"]["genotype"] |= {"tp": 7, "fp": 0, "fn": 3, "precision": 1, "recall": 0.7, "f1": 0.8235}
    (tmp_path / "a.json").write_text(json.dumps(evaluation))
    evaluation["indel"]["genotype"] |= {"tp": 0, "fn": 10, "precision": 0, "recall": 0, "f1": 0}
    (tmp_path / "b.json").write_text(json.dumps(evaluation))
    page = page_of(named(made, tmp_path, "ab"), {name: str(tmp_path / f"{name}.json") for name in "ab"})
    text, bases = " ".join(filter(None, page.texts)), f"{evaluation['evaluated_bases']:,}"
    assert f"a Indels {bases} 7 0 3 1.0000 0.7000 0.8235 b Indels {bases} 0 0 10 - 0.0000 0.0000" in text
    assert {"SNVs: calibration", "Indels: calibration", "Indels: precision and recall"} <= set(page.texts)
    forest = load_model(STARTER_MODEL).forests["indel"]
    assert {"indel forest", INDEL_DESCRIPTIONS[forest.features[forest.forest.importances.argmax()]]} <= set(page.texts)


def test_a_crowd_shares_each_warning_and_has_a_line_for_each_sample_with_reads(made, tmp_path):
    page = page_of(named(made, tmp_path, map(str, range(11))) + named(made, tmp_path, ["blank"], "empty"))
    assert page.having("section", "id") == [*SECTIONS, "run"]
    assert set(page.having("g", "data-sample")) == set(map(str, range(11)))
    warnings = [text for text in page.texts if text.startswith(("No read was usable", "Methylation is", "11 samples"))]
    assert [text.split(" ")[0] for text in warnings] == ["No", "Methylation", "11"]


@pytest.mark.slow
def test_a_run_without_reads_still_has_a_page(made, tmp_path):
    assert page_of(named(made, tmp_path, ["blank"], "empty")).texts.count("too few bases") == 8


def test_multiqc_gets_numbers_in_order_and_names_without_markup(made, tmp_path):
    paths = named(made, tmp_path, ["<b>", "a"]) + named(made, tmp_path, ["blank"], "empty")
    report_jobs.multiqc(
        paths, None, {}, outputs := [tmp_path / f"tapwood_{part}_mqc.json" for part in ("stats", "depth")]
    )
    stats, depths = (json.loads(path.read_text())["data"] for path in outputs)
    summary = json.loads(paths[0].read_text())
    assert list(stats) == ["%3Cb%3E", "a", "blank"]
    assert stats["a"]["background"] == 100 * summary["background_rate"]
    assert stats["a"]["indels"] == summary["variants"]["indels"] > 0
    assert stats["a"]["slippage"] == 100 * summary["slippage"]["homopolymer"][12]
    assert not {"ins_del", "slippage"} & set(stats["blank"])
    assert "conversion" not in stats["a"]
    assert depths["a"][0] == [0, 100]
    assert max(depth for depth, share in depths["a"] if share > 50) == summary["depth"]["median"]


def test_multiqc_gets_no_name_that_its_exported_tables_would_hold_as_a_formula(made, tmp_path):
    report_jobs.multiqc(
        named(made, tmp_path, ["=1+1", "-a-b"]), None, {}, [output := tmp_path / "tapwood_stats_mqc.json"]
    )
    assert list(json.loads(output.read_text())["data"]) == ["%3D1+1", "%2Da-b"]


@pytest.mark.slow
def test_the_page_names_the_model_and_shows_the_warnings_of_its_training(made, tmp_path):
    assert "the starter model" in page_of(named(made, tmp_path, ["a"])).texts
    model = load_model(STARTER_MODEL)
    save_model(model._replace(provenance={"warnings": ["too few <b>alleles"]}), tmp_path / "my.model")
    report_jobs.report(
        named(made, tmp_path, ["a"]), {}, {}, tmp_path / "my.model", None, {}, tmp_path / "page.html", tmp_path / "s"
    )
    assert {"my.model", "In training: too few <b>alleles."} <= set(Page((tmp_path / "page.html").read_text()).texts)


@pytest.mark.slow
def test_a_mixture_of_chemistries_is_warned_of_and_each_gets_its_own_figures(demo, made, tmp_path):
    other = tmp_path / "other.json"
    assert tapwood("qc", demo / "bisulfite.bam", "-r", demo / "reference.fa", "-l", "demo3", "--json", other) == 0
    paths, efficiency = [*named(made, tmp_path, ["a"]), other], json.loads(other.read_text())["background_rate"]
    page = page_of(paths)
    assert any(text.startswith("The samples mix chemistries (1 TAPS or 5-Base; 1 bisulfite") for text in page.texts)
    assert page.texts.count(f"{efficiency:.2%}") == 1  # as the efficiency, and not as a background
    assert "mix chemistries" not in (alone := page_of([other])).source
    assert {"Background", "Conversion efficiency"} & set(alone.texts) == {"Conversion efficiency"}

    report_jobs.multiqc(
        paths, None, {}, outputs := [tmp_path / f"tapwood_{part}_mqc.json" for part in ("stats", "beta")]
    )
    stats, beta = (json.loads(path.read_text()) for path in outputs)
    assert [row["chemistry"] for row in stats["data"].values()] == ["taps", "bisulfite"]
    assert [row.get("efficiency") for row in stats["data"].values()] == [None, 100 * efficiency]
    assert "background" not in stats["data"]["bisulfite"]
    assert "mix chemistries" in beta["description"]
