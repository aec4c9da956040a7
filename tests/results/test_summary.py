import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from statsmodels.iolib.summary import Summary

import penrrr

PLAIN = "Y1 + ... + Y4 ~ X1 + ... + X8"
NAMES = ["<b>x</b>", "50%_a&b", "$x$", r"\input{a}", "[1]#^~", "TNF-α ≥ 5", "größe", "a--b"]


def words(res, **options):
    return " ".join(str(res.summary(**options)).split())


def read_html(html):
    parser, tags, parts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), parts.append
    parser.feed(html)
    return tags, "".join(parts)


@pytest.fixture
def odd(df):
    X = df.filter(like="X").set_axis(NAMES, axis=1)
    return penrrr.PenalizedRRR(df.filter(like="Y"), X).fit(rank=2, penalty=None)


def test_the_summary_states_the_fit_on_one_screen(df):
    df.loc["row3", "X1"] = np.nan
    options = {"penalty": "scad", "cv": 5, "repeats": 1, "standardize_y": False}
    res = penrrr.fit(PLAIN + " + site", df, weights="w", covariates="age", **options)
    best = res.cv_curve.sort_values("cv_error").iloc[0]
    lines = str(res.summary()).splitlines()
    p, q = res.infer().terms.loc["X1", ["pvalue", "qvalue"]]
    assert isinstance(res.summary(), Summary)
    assert len(lines) <= 50
    assert max(map(len, lines)) == 78
    assert f"Model:  {PLAIN} + site" in lines
    for part in (
        "Rows used: 119, weighted (1 dropped)",
        f"Rank: {res.rank} (chosen)",
        f"Terms selected: {len(res.selected)} of 9",
        f"Lambda: {res.lam:#.4g}",
        "Chosen by: 5-fold CV, minimum",
        f"CV error: {best.cv_error:#.4g} (SE {best.cv_se:#.2g})",
        f"Share of Y's variance {res.explained.iloc[0, 0]:.1%}",
        f"X1 {res.importance['X1']:.3f} {p:.3f} {q:.3f} {res.B.loc['X1', 'RR1']:.3f}",
        f"[T.north] {res.B.loc['site[T.north]', 'RR1']:.3f}",
        "rank limit: age.",
    ):
        assert part in words(res)


def test_a_narrow_table_stays_narrow(df):
    lines = str(penrrr.fit(PLAIN, df, rank=1).summary()).splitlines()
    assert max(len(line) for line in lines if line.endswith("RR1")) < 60


def test_what_is_left_out_is_said():
    df, _ = penrrr.datasets.simulate(n=200, p=30, q=12)
    df = df.rename(columns={f"X{j}": f"{'long ' * 8}{j}{' name' * 8}" for j in range(1, 31)})
    res = penrrr.fit("Y1 + ... + Y12 ~ .", df, rank=10, penalty=None)
    assert "Showing 15 of 30 terms and 2 of 10 components; tidy() has all" in words(res)
    assert res.tidy()["term"][0] in words(res)  # shortened, the names would all be alike
    assert "Showing 3 of 30" in words(res, max_terms=3)


def test_a_two_level_factor_names_its_level(df):
    res = penrrr.fit("Y1 + Y2 ~ site", df[df["site"] != "east"], rank=1, penalty=None)
    assert "site[T.south]" in words(res)


def test_a_likelihood_is_described_as_one(df):
    df["sick"], df["count"] = np.where(df["Y2"] > 0, "yes", "no"), np.floor(df["w"] ** 3)
    family = {"sick": "binomial", "count": "negbin", "Y1": "gaussian"}
    options = {"rank": 1, "lam": 0.05, "penalty": "lasso", "offset": "X8"}
    res = penrrr.fit("sick + count + Y1 ~ X1 + X2", df, family=family, **options)
    for part in (
        f"Deviance explained: {res.deviance_explained:.3f}",
        "sick is 1 for 'yes'",
        "binomial for sick; negbin for count; gaussian for Y1",
        f"count {res.dispersion['count']:.3g}",
        "Offset: X8.",
    ):
        assert part in words(res)


def test_names_stay_text_in_html(odd):
    for html in odd.summary().as_html(), odd._repr_html_():
        tags, shown = read_html(html)
        assert "b" not in tags
        assert all(name in shown for name in NAMES)
        assert not re.search(r"\$[^<]*\$", html)  # which a notebook would set as mathematics


def test_names_stay_text_in_latex(odd):
    latex = odd.summary().as_latex()
    for name in r"50\%\_a\&b", r"\$x\$", r"\textbackslash{}input\{a\}", r"TNF-$\alpha$", "a-{}-b":
        assert name in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_and_fits_the_page(odd, tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{start}{odd.summary().as_latex()}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "a.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert run.returncode == 0
    assert b"Overfull" not in run.stdout


def test_a_note_of_ones_own_reaches_every_format(odd):
    summary = odd.summary()
    summary.add_extra_txt(["Pilot data."])
    assert all("Pilot data." in f() for f in (summary.as_text, summary.as_html, summary.as_latex))


def test_inference_must_belong_to_the_model(df):
    res, other = penrrr.fit(PLAIN, df, rank=2), penrrr.fit("Y1 + Y2 ~ X1 + X2", df, rank=1)
    assert "Frequency" in words(res, inference=res.bootstrap(2, n_jobs=1))
    for wrong in other.bootstrap(2, n_jobs=1), "bootstrap":
        with pytest.raises(penrrr.InputError, match="must come from this model's"):
            res.summary(wrong)


def test_the_summary_says_what_its_p_values_test(df):
    res = penrrr.fit(PLAIN, df, rank=2, penalty="lasso").at(n_selected=2)
    clear = res.infer().terms.query("qvalue <= 0.1").sort_values("pvalue").index
    dropped = ", ".join(clear.drop(res.selected))
    assert "affects no response, given all other terms (sandwich covariance)" in words(res)
    assert f"q <= 0.1: {len(clear)}, of which this fit dropped {dropped}." in words(res)
    assert "(classical covariance)" in words(res, inference=res.infer("nonrobust"))
    assert "Perm. p" in words(res, inference=res.permutation_test(9, by="term", n_jobs=1))


def test_without_p_values_the_summary_says_why(df):
    res = penrrr.fit(PLAIN, df, rank=2, penalty="lasso", lam=0.1, groups="site")
    assert "No p-values. The sandwich covariance needs at least 4 rows, or groups" in words(res)
    assert "q-value" not in words(res)


def test_slow_p_values_wait_to_be_asked_for(df, monkeypatch):
    monkeypatch.setattr("penrrr.results.term_tests._MAX_AUTOMATIC_COST", 1000)
    res = penrrr.fit(PLAIN, df, rank=2, penalty="lasso", lam=0.1)
    assert "Call infer() first" in words(res)
    res.infer()
    assert "q-value" in words(res)
