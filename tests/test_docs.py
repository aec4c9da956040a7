"""Every example in the README and the manual runs, and the README's summary is real."""

import gzip
import re
import shlex
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from bed_reader import open_bed, to_bed

import penrrr

ROOT = Path(__file__).resolve().parents[1]
CODE = re.compile(r"^```(?:python|\{code-cell\} ipython3)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {
    page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# The real data that pages read as "NAME.csv", and what starts the responses' names there.
REAL = {"mite": "", "tcga": "y_", "haxby": "y_"}


def provide_data(code, request, monkeypatch):
    """Stand in for what a reader downloads or exports. Skips the test where the data is absent."""
    if "fetch_yeast()" in code:
        local = request.getfixturevalue("shared") / "data" / "yeast.RData"
        fetch = partial(penrrr.datasets.fetch_yeast, local)
        monkeypatch.setattr(penrrr.datasets, "fetch_yeast", fetch)
    for name, prefix in REAL.items():
        if f'"{name}.csv"' in code:
            source = request.getfixturevalue("shared") / "data" / "real" / f"{name}.csv.gz"
            header, rows = gzip.decompress(source.read_bytes()).decode().split("\n", 1)
            Path(f"{name}.csv").write_text(re.sub(r"\by_", prefix, header) + "\n" + rows, "utf-8")
    if '"stock.bed"' in code:
        provide_stock(request.getfixturevalue("shared") / "data" / "real")


def provide_stock(folder):
    """Only a few of the mice and their variants, which keeps that page quick."""
    mice, variants = slice(500), slice(None, None, 250)
    pd.read_csv(folder / "stock.csv.gz")[mice].to_csv("stock.csv", index=False)
    bed = open_bed(folder / "stock.bed")
    to_bed(
        "stock.bed", bed.read((mice, variants)), {"iid": bed.iid[mice], "sid": bed.sid[variants]}
    )


@pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")
@pytest.mark.parametrize("name", sorted(name for name in PAGES if CODE.search(PAGES[name])))
def test_examples_run(name, tmp_path, monkeypatch, request, capsys):
    monkeypatch.chdir(tmp_path)
    provide_data("".join(CODE.findall(PAGES[name])), request, monkeypatch)
    scope = {"__name__": "__main__"}
    for block in CODE.findall(PAGES[name]):
        exec(compile(block, name, "exec"), scope)
    printed = capsys.readouterr().out
    for shown in re.findall(r"^```text\n(.*?)^```", PAGES[name], re.MULTILINE | re.DOTALL):
        assert shown in printed


def test_the_readmes_first_command_runs_the_main_job(capsys):
    command = re.search(r"^```sh\n(.*?)^```", PAGES["README.md"], re.MULTILINE | re.DOTALL)[1]
    exec(shlex.split(command)[-1], {})
    assert "Terms selected:" in capsys.readouterr().out
