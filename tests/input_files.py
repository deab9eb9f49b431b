"""Other forms of the files that `builders` writes, and `tapwood call` on them."""

from pathlib import Path

import pysam
from builders import lines_of, tapwood

_LINE = 1 << 30


def write_cram(bam, fasta, *options):
    """An indexed CRAM beside a BAM."""
    cram = bam.with_suffix(".cram")
    pysam.view("-O", ",".join(["cram", *options]), "-T", str(fasta), "-o", str(cram), str(bam), catch_stdout=False)
    pysam.index(str(cram))
    return cram


def write_sparse_fasta(path, lengths, bases):
    """Contigs of any length that take no room: each starts and ends with `bases`, and has a hole between."""
    index = []
    with path.open("wb") as file:
        for name, length in lengths.items():
            file.write(f">{name}\n".encode())
            origin = file.tell()
            index.append(f"{name}\t{length}\t{origin}\t{_LINE}\t{_LINE + 1}\n")
            for start in (max(length - len(bases), 0), 0):
                file.seek(origin + start + start // _LINE)
                file.write(bases[:length].encode())
            for line_end in range(_LINE, length + length // _LINE - 1, _LINE + 1):
                file.seek(origin + line_end)
                file.write(b"\n")
            file.seek(origin + length + (length - 1) // _LINE)
            file.write(b"\n")
    Path(f"{path}.fai").write_text("".join(index))
    return path


def call_status(folder, reads, fasta, *options):
    outputs = ["-o", folder / "calls.vcf.gz", "--bed", folder / "cpg.bed.gz"]
    return tapwood("call", *reads, "-r", fasta, *outputs, "--device", "cpu", "-@", 1, *options)


def called(folder, reads, fasta, *options):
    """The VCF's and the BED's records."""
    assert call_status(folder, reads, fasta, *options) == 0
    return lines_of(folder / "calls.vcf.gz"), lines_of(folder / "cpg.bed.gz")


def refusal(folder, reads, fasta, capfd, *options):
    """The one line that a refused call prints."""
    capfd.readouterr()
    assert call_status(folder, reads, fasta, *options) == 1
    (line,) = [line for line in capfd.readouterr().err.splitlines() if "running on" not in line]
    assert line.startswith("tapwood: error: ")
    assert "unexpected" not in line
    assert not [*folder.glob("*calls.vcf*"), *folder.glob("*cpg.bed*")]
    return line
