import runpy
from pathlib import Path

import pytest
import yaml

from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.config import read_config
from tapwood.pipeline.schema import refuse_repeated_keys
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.errors import TapwoodError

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
        return read_config({"samples": "s.tsv", "reference": "r.fa", **config})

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
        (CLEAN.replace("\t\t\t", "\tNA\t-\t.").replace("\n", "\r"), "utf-8"),
        ("sep=|\n" + CLEAN.replace("\t", "|"), "utf-8"),
        (CLEAN.replace("\nNA", "\n" + "\t".join(ROWS[0]) + "\nNA"), "utf-8"),
        (CLEAN.replace("sex", "sex\tnote").replace("male", "male\tcafé"), "cp1252"),
        (CLEAN.replace("sex", "sex\tnote").replace("male", 'male\t"two\n# lines, ""quoted"""'), "utf-8"),
        (CLEAN.replace("sex", "sex\tnote").replace("male", 'male\t"never closed'), "utf-8"),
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
        (CLEAN + "x\n", "line 4: reads or fastq_1 is missing or empty"),
        (CLEAN + "a/b\tb.bam\n", "line 4: 'a/b' cannot name a file"),
        (CLEAN + "a <results>\tb.bam\n", "line 4: 'a <results>' cannot name a file"),
        (CLEAN + "x\tb.bam\t\t\tboth\n", "line 4: sex: 'both'"),
        (CLEAN.replace("truth", "truht"), "unknown column truht; did you mean truth"),
        (CLEAN.replace("reads", "bam"), "no header"),
        ("sample,reads\n", "has no samples"),
        ("sample,reads\na,a.bam\na,./a.bam\n", "line 3: repeats line 2"),
        ("sample,reads,nOT\na,a.bam,5,0,0,0\n", "line 2: more cells than the header has; quote"),
        ("sample,reads,nOT\na,a.bam,5\n", "line 2: nOT: end mask '5'"),
        ("sample,reads,giab\na,a.bam,HG009\n", "sample a: giab 'HG009': write HG001 or HG002"),
        ("sample,reads,train\na,a.bam,maybe\n", "line 2: train: 'maybe'"),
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
        ({"calling": {"ml": 2}}, "calling.ml: 2 should be less than or equal to 1"),
        ({"reads": {"nOT": "1,2"}}, "four whole numbers"),
        ({"training": {"trees": 2, "shards": 3}}, "training.shards"),
        ({"ml": 0.7}, "unknown key ml; it belongs under calling"),
        ({"calling": {"device": "cpu"}}, "unknown key calling.device; it belongs at the top"),
        ({"shards": "2.5"}, "shards: '2.5' should be a valid integer"),
        ({"calling": {"ml": "0,7"}}, "calling.ml: '0,7' should be a valid number"),
        ({"calling": {"ml": "nan"}}, "calling.ml: 'nan' should be a finite number"),
        ({"calling": {"ml": float("nan")}}, "calling.ml: nan should be a finite number"),
        ({"outputs": {"top_features": True}}, "outputs.top_features: 'true' should be a valid integer"),
        ({"outputs": {"formats": "merged, bigbed"}}, "outputs.formats: 'bigbed' should be 'merged', "),
        ({"outputs": "merged"}, "outputs: 'merged' should be a section of keys"),
        ({"one_job": "sometimes"}, "one_job: 'sometimes' should be auto, true or false"),
        (
            {"outputs.matrices": True},
            "unknown key outputs.matrices; write matrices on a line of its own, indented under",
        ),
        ({"giab_url": "ftp.example.org"}, "should start with http"),
        ({"giab": "HG002"}, "giab is a column of the sample sheet"),
        ({"one_job": True, "keep_evidence": True}, "choose one_job or keep_evidence"),
    ],
)
def test_a_bad_config_is_refused_with_its_key(read, config, message):
    with pytest.raises(TapwoodError, match=message):
        read(**config)


def test_a_name_or_path_in_another_encoding_is_refused_and_not_guessed(read):
    with pytest.raises(TapwoodError, match="line 2: not UTF-8"):
        read("sample,reads\ncafé,a.bam\n", "cp1252")


def test_names_and_paths_stay_text(read):
    sheet = 'sample,reads\n1e3,"a, ""b"".bam"\nNA,NA\na.b-c,$HOME.bam\ntrue,~/x.bam\n'
    assert {name: sample.reads for name, sample in read(sheet).samples.items()} == {
        "1e3": ('a, "b".bam',),
        "NA": ("NA",),
        "a.b-c": ("$HOME.bam",),
        "true": (f"{Path.home()}/x.bam",),
    }


def test_a_samples_own_regions_and_masks_replace_the_configs(read):
    sheet = 'sample,reads,Regions,NOT,n_ob\na,a.bam,t 1.bed,"1,2,3,4",Auto\nb,b.bam,chr1:1-50 chr2\nc,c.bam\n'
    run = read(sheet, regions=["chr3", "@all.txt"], reads={"nOT": "9,9,9,9", "min_mapq": 7})
    assert [run.regions_of(name) for name in "abc"] == [["@t 1.bed"], ["chr1:1-50 chr2"], ["chr3", "@all.txt"]]
    assert run.parse_of("a") == ParseSettings(min_mapq=7, mask_ot=(1, 2, 3, 4), mask_ob="auto")
    assert run.parse_of("b") == ParseSettings(min_mapq=7, mask_ot=(9, 9, 9, 9))


def test_a_truth_set_may_be_named_but_files_come_first(read):
    run = read("sample,reads,giab,truth,confident\na,a.bam,na12878\nb,b.bam,yes,t.vcf,c.bed\nc,c.bam\n")
    assert [(s.giab, s.truth) for s in run.samples.values()] == [("HG001", None), (None, "t.vcf"), (None, None)]
    assert run.controls == ["a", "b"]


def test_a_users_own_column_that_is_near_a_newer_one_gets_only_a_warning(read, caplog):
    assert read("sample,reads,region,note\na,a.bam,cortex,x\n") == read("sample,reads\na,a.bam\n")
    assert [record.getMessage() for record in caplog.records] == [
        "s.tsv: the column region is ignored; did you mean regions?"
    ]


def test_a_config_reads_the_same_however_it_was_typed(read):
    typed = """
        Device: CPU
        shards: "4"
        model: ""
        keep-evidence: "Yes"
        reads: {NOT: [1, 2, 3, 4], exclude_flags: 0xF00}
        chemistry: {background_rate: 2e-3}
        calling: {haploid: "chrM, 21", ml: "0.7"}
        training: {max_rows: 1e6, depths: 8, trees: 10.0}
        evaluation:
    """
    run = read(**yaml.safe_load(typed))
    assert repr(run) == repr(
        read(
            device="cpu",
            shards=4,
            keep_evidence=True,
            reads={"nOT": "1,2,3,4", "exclude_flags": 3840},
            chemistry={"background_rate": 0.002},
            calling={"haploid": ["chrM", 21], "ml": 0.7},
            training={"max_rows": 1_000_000, "depths": [8], "trees": 10},
        )
    )
    assert (run.workflow.shards, run.calling.haploid, run.training.depths) == (4, ("chrM", "21"), (8,))


@pytest.mark.parametrize("row", ["a,b\ta.bam", "a'\ta.bam", "it's $x\ta.bam", "a\tit's `x`.bam", "a\tb\\c.bam"])
def test_what_would_not_reach_a_clusters_job_as_text_is_refused(read, row):
    read('sample\treads\nit\'s b\t$a, "b".bam\n').require_plain_names()
    with pytest.raises(TapwoodError, match=r"s\.tsv.*cannot pass"):
        read(f"sample\treads\n{row}\n").require_plain_names()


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
    assert read(**shipped | {"samples": "s.tsv", "reference": "r.fa"}) == read(reads={"nOT": "auto", "nOB": "auto"})
    readme = (ROOT / "config/README.md").read_text()
    for name in ("config", "samples"):
        for key, rule in yaml.safe_load((ROOT / f"workflow/schemas/{name}.schema.yaml").read_text())[
            "properties"
        ].items():
            for full in [f"{key}.{inner}" for inner in rule.get("properties", [])] or [key]:
                assert f"`{full}`" in readme


def test_the_schema_files_are_those_of_the_settings():
    for path, text in runpy.run_path(str(ROOT / "scripts/write_schemas.py"))["schemas"]().items():
        assert path.read_text() == text


@pytest.mark.parametrize(
    ("config", "staged"),
    [
        ({}, ["001"]),
        ({"one_job": "Auto", "model": "results/model/model.tapwood"}, ["001"]),
        ({"model": "starter", "outputs": {"top_features": 3, "callable_depth": 5}}, []),
        ({"keep_evidence": True}, ["001", "NA"]),
        ({"one_job": "no"}, ["001", "NA"]),
        ({"one_job": True}, []),
    ],
)
def test_a_sample_takes_the_stages_only_if_something_needs_them(read, config, staged):
    assert read(**config).staged == staged


def test_a_repeated_key_is_refused_with_both_lines(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text("reads:\n  ml: 1\ncalling:\n  ml: 1\n")
    refuse_repeated_keys(path)
    path.write_text("outputs: {formats: [bismark]}\nshards: 2\noutputs:\n  matrices: true\n")
    with pytest.raises(TapwoodError, match="outputs is on lines 1 and 3"):
        refuse_repeated_keys(path)


def test_the_sheets_chemistry_overrules_the_configs(read, caplog):
    cells = ["EM-seq", "", "5 Base", "Auto", "v1.5"]
    sheet = "sample,reads,Chemistry\n" + "".join(f"s{at},{at}.bam,{cell}\n" for at, cell in enumerate(cells))
    run = read(sheet, chemistry={"name": "WGBS"})
    assert [run.chemistry_of(name).name for name in run.samples] == [
        "bisulfite",
        "bisulfite",
        "taps",
        "auto",
        "bisulfite",
    ]
    (warning,) = caplog.messages
    assert "line 6: its chemistry is ignored; 'v1.5' should be" in warning


def test_rates_must_suit_every_samples_chemistry(read):
    rates = {"conversion_rate": 0.02, "background_rate": 0.99}
    assert read(chemistry=rates).chemistry_of("001").name == "auto"
    for sheet in ("sample,reads,chemistry\na,a.bam,\nb,b.bam,taps", "sample,reads,convert\na,a.bam,yes"):
        with pytest.raises(TapwoodError, match="with the conversion rate the higher"):
            read(sheet, chemistry=rates)
    with pytest.raises(TapwoodError, match="give rates from 0 to 1"):
        read(chemistry=dict.fromkeys(rates, 0.5))
