"""Every example in the README and the manual runs, and the README's summary is real."""

import gzip
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import penrrr

ROOT = Path(__file__).resolve().parents[1]
CODE = re.compile(r"^```(?:python|\{code-cell\} ipython3)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {
    page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# The real data that pages read as "NAME.csv", and what starts the responses' names there.
REAL = {"mite": "", "tcga": "y_", "haxby": "y_"}
STOCK_MICE = 200  # of 1,814, which keeps that page quick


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
        folder = request.getfixturevalue("shared") / "data" / "real"
        for suffix in "bed", "bim", "fam":
            shutil.copyfile(folder / f"stock.{suffix}", f"stock.{suffix}")
        pd.read_csv(folder / "stock.csv.gz")[:STOCK_MICE].to_csv("stock.csv", index=False)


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
