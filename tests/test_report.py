"""Users' text stays text in a summary's CSV, and in each of its tables taken alone."""

import csv
import io
import shutil
import subprocess
from html.parser import HTMLParser

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import penrrr
from penrrr.report import Report
from penrrr.text import Block

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)"]
NAMES = [*FORMULAS, 'a,"b"', "<script>x</script>", r"\input{a}", "5%_$&#"]


@pytest.fixture(scope="module")
def res():
    df, _ = penrrr.datasets.simulate(p=8, q=3, rank=2, p0=4)
    X = df.filter(like="X").set_axis(NAMES, axis=1)
    model = penrrr.PenalizedRRR(df.filter(like="Y"), X, standardize_y=False)
    return model.fit(rank=2, penalty=None)


def cells(text):
    return list(csv.reader(io.StringIO(text, newline=""), strict=True))


def test_a_table_as_csv_keeps_its_columns_and_its_numbers(res):
    table = pd.read_csv(io.StringIO(res.summary().tables[-1].as_csv()), index_col="Term")
    assert set(table.index) == {"'" * (name in FORMULAS) + name for name in NAMES}
    wanted = res.B.loc[table.index.str.removeprefix("'")].to_numpy()
    assert (wanted < 0).any()
    assert table[["RR1", "RR2"]].to_numpy() == pytest.approx(wanted, abs=5e-4)


def test_the_summary_as_csv_is_one_grid_with_its_notes(res):
    summary = res.summary()
    summary.add_extra_txt(['One, "two"\n=3'])
    rows = cells(summary.as_csv())
    assert {len(row) for row in rows} == {6}
    assert all(row in rows for row in cells(summary.tables[-1].as_csv()))
    assert rows[-1][0].endswith('One, "two"\n=3')


@given(st.lists(st.text(' \t\r\n=+-@,;"a', max_size=5), min_size=2, max_size=2))
def test_any_text_comes_back_from_csv_and_is_no_formula(pair):
    report = Report("=title", [Block([pair], "ll", ["a", "b"])], [])
    for text in report.as_csv(), report.tables[0].as_csv():
        assert [cell.removeprefix("'") for cell in cells(text)[-1]] == [s.strip() for s in pair]
        assert not any(cell.startswith(tuple("=+-@\t\r")) for row in cells(text) for cell in row)


@pytest.mark.parametrize("method", ["as_html", "_repr_html_"])
def test_tables_as_html(res, method):
    parser, tags, shown = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), shown.append
    for table in res.summary().tables:
        table.title = "<b>mine</b>"
        parser.feed(getattr(table, method)())
    assert not {"script", "b"} & set(tags)
    assert all(name in "".join(shown) for name in NAMES)


@pytest.mark.parametrize("method", ["as_latex", "as_latex_tabular", "_repr_latex_"])
def test_tables_as_latex(res, method):
    latex = getattr(res.summary().tables[-1], method)()
    assert r"\textbackslash{}input\{a\}" in latex
    assert r" 5\%\_\$\&\# " in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_each_tables_latex_compiles(res, tmp_path):
    body = "\n".join(table.as_latex() for table in res.summary().tables)
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{start}{body}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "a.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
