from pathlib import Path

import pytest
import yaml

from tapwood.errors import TapwoodError
from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.config import read_config

ROOT = Path(__file__).parents[2]
ROWS = [
    ["sample", "reads", "truth", "confident", "sex"],
    ["001", "a b.bam", "t.vcf", "c.bed", "male"],
    ["NA", "it's.bam", "", "", ""],
]
CLEAN = "".join("\t".join(row) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(sheet=CLEAN, encoding="utf-8", **config):
        Path("s.tsv").write_bytes(sheet.encode(encoding))
        return read_config({"samples": "s.tsv", "reference": "r.fa", **config}, ROOT / "workflow/schemas")

    return run


def summary(run):
    return [(s.name, s.reads, s.truth, s.confident, s.sex, s.train) for s in run.samples.values()]


@pytest.mark.parametrize(
    ("sheet", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\t", ","), "utf-8-sig"),
        (CLEAN.replace("\t", " ; ").replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-16"),
        ("Run 5, December\n\n" + CLEAN.replace("\n", "\n# a note\n\t\t\n\n"), "utf-8"),
        ("#" + CLEAN.replace("sample\treads", "Sample\tREADS").replace("male", "M"), "utf-8"),
        ("".join(",".join(f'"{cell}"' for cell in [*row, "notes"]) + "\n" for row in ROWS), "utf-8"),
        (CLEAN.replace("\t\t\t", ""), "utf-8"),
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(read, sheet, encoding):
    assert summary(read(sheet, encoding)) == [
        ("001", ("a b.bam",), "t.vcf", "c.bed", "male", True),
        ("NA", ("it's.bam",), None, None, "unknown", False),
    ]


def test_rows_of_one_sample_are_its_files(read):
    assert summary(read(CLEAN + "001\tlane2.bam\n"))[0] == (
        "001",
        ("a b.bam", "lane2.bam"),
        "t.vcf",
        "c.bed",
        "male",
        True,
    )


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (CLEAN + "NA\tit's.bam\n", "line 4: repeats line 3"),
        (CLEAN + "001\tb.bam\t\t\tfemale\n", "line 4: its sex is not that of line 2"),
        (CLEAN + "x\tb.bam\tt.vcf\n", "line 4: truth and confident go together"),
        (CLEAN + "x\n", "line 4: 'reads' is a required"),
        (CLEAN + "a/b\tb.bam\n", "line 4: 'a/b' cannot name a file"),
        (CLEAN + "x\tb.bam\t\t\tboth\n", "line 4: sex: 'both'"),
        (CLEAN.replace("truth", "truht"), "unknown column truht; did you mean truth"),
        (CLEAN.replace("reads", "bam"), "no header"),
        ("sample,reads\n", "has no samples"),
    ],
)
def test_a_bad_sheet_is_refused_with_its_line(read, sheet, message):
    with pytest.raises(TapwoodError, match=message):
        read(sheet)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"devise": "cpu"}, "unknown key devise; did you mean device"),
        ({"training": {"tress": 5}}, "unknown key training.tress; did you mean trees"),
        ({"calling": {"ml": 2}}, "calling.ml: 2 is greater"),
        ({"reads": {"nOT": "1,2"}}, "four whole numbers"),
        ({"training": {"trees": 2, "shards": 3}}, "training.shards"),
    ],
)
def test_a_bad_config_is_refused_with_its_key(read, config, message):
    with pytest.raises(TapwoodError, match=message):
        read(**config)


def test_a_missing_file_is_named_with_its_line(read):
    for name in ("r.fa", "a b.bam", "t.vcf", "c.bed"):
        Path(name).touch()
    with pytest.raises(TapwoodError, match=r"s.tsv, line 3: it's.bam: no such file"):
        read().require_files()


def test_a_model_is_trained_only_when_none_is_named_and_a_sample_can_train(read):
    assert read().model is None
    assert read(model="mine").model == Path("mine")
    assert read(model="starter").model == STARTER_MODEL
    assert read("sample,reads\na,a.bam\n").model == STARTER_MODEL
    assert read("sample,reads,truth,confident,train\na,a.bam,t,c,No\n").model == STARTER_MODEL


def test_the_shipped_config_shows_the_defaults_and_the_readme_explains_every_key(read):
    shipped = yaml.safe_load((ROOT / "config/config.yaml").read_text())
    assert read(**shipped | {"samples": "s.tsv", "reference": "r.fa"}) == read()
    readme = (ROOT / "config/README.md").read_text()
    for name in ("config", "samples"):
        for key, rule in yaml.safe_load((ROOT / f"workflow/schemas/{name}.schema.yaml").read_text())[
            "properties"
        ].items():
            for full in [f"{key}.{inner}" for inner in rule.get("properties", [])] or [key]:
                assert f"`{full}`" in readme
