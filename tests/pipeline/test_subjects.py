"""The sheet's kind and mutations."""

from tapwood.pipeline.sheet import read_sheet
from tapwood.pipeline.subjects import match_subjects


def matches(folder, rows):
    (sheet := folder / "s.csv").write_text(
        "sample,subject,Kind,mutations,reads\n" + "".join(f"{row},{row[0]}.bam\n" for row in rows)
    )
    return match_subjects(sheet, read_sheet(sheet))


def test_tumours_and_plasma_find_their_subjects_others(tmp_path, caplog):
    rows = [
        "n,a,,",
        "t,a,Primary Tumor,",
        "p,a,cfDNA,",
        "q,a,plasma,known.vcf.gz",
        "u,b,tumour,",
        "v,,tumour,",
        "w,,normal,",
    ]
    wanted = {"t": ("n", None), "p": ("n", "t"), "q": ("n", None), "u": (None, None), "v": (None, None)}
    assert matches(tmp_path, rows) == wanted
    assert "sample u: no normal has its subject" in caplog.text


def test_the_first_of_several_normals_is_used_and_named(tmp_path, caplog):
    assert matches(tmp_path, ["t,a,tumour,", "m,a,normal,", "n,a,normal,"]) == {"t": ("m", None)}
    assert "several normals; m is used" in caplog.text


def test_columns_of_those_names_that_mean_something_else_are_ignored(tmp_path, caplog):
    assert matches(tmp_path, ["t,a,biopsy,KRAS G12D"]) == {}
    assert "its kind is ignored; 'biopsy' should be normal, tumour or plasma" in caplog.text
    assert "its mutations is ignored" in caplog.text
