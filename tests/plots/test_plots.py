"""What is drawn, against numbers from elsewhere; and that it can be read."""

import io
import subprocess
import sys
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import legible

import penrrr
from penrrr.plots.annotations import NamedPoint, label_ends, label_points

FORMULA = "Y1 + ... + Y10 ~ ."
DF = penrrr.datasets.simulate()[0]
fit = partial(penrrr.fit, penalty="scad", standardize_y=False)


@pytest.fixture(scope="module")
def res():
    return fit(FORMULA, DF, rank=[2, 3], penalty="lasso")


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label() == label)
    return found.get_xydata()


def test_cv_draws_the_curves_and_the_two_rules(res):
    ax, table = res.plot_cv(), res.cv_curve
    for rank, part in table.groupby("rank"):
        np.testing.assert_allclose(line(ax, f"rank {rank}"), part[["lam", "cv_error"]])
    best = table.loc[table["cv_error"].idxmin()]
    near = table[table["cv_error"] <= best["cv_error"] + best["cv_se"]]
    simple = near.sort_values(["rank", "n_selected", "lam"], ascending=[True, True, False]).iloc[0]
    assert line(ax, "Minimum").tolist() == [[best["lam"], best["cv_error"]]]
    assert line(ax, "One-SE rule").tolist() == [[simple["lam"], simple["cv_error"]]]
    own, top = table[table["rank"] == res.rank].set_index("lam"), ax.child_axes[0]
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx((own["cv_error"] + own["cv_se"]).max())
    counts = [int(label.get_text()) for label in top.get_xticklabels()]
    assert counts == own["n_selected"][top.get_xticks()].tolist()


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"penalty": None}, "Rank"),
        ({"rank": 3, "lam": [1, 0.1, 0]}, "0"),
        ({"rank": 3, "select": "bic"}, "BIC"),
        ({"rank": 3, "penalty": ["lasso", None]}, "none"),
        ({"rank": 3, "lam": 50, "penalty": ["lasso", None]}, "Penalty"),
        ({"rank": 3, "lam": [50, 40], "penalty": ["lasso", None]}, "none"),
        ({"rank": 3, "lam": 0.5, "refit": "scad"}, "Refit"),
        ({"rank": [2, 3], "penalty": "auto"}, "Minimum"),
        ({"rank": range(1, 11), "lam": [1, 0.1]}, "2 more"),
        ({"rank": 3, "lam": 0.3, "shrink": [0, 0.1]}, "Shrink"),
        ({"rank": 3, "whiten": [False, True]}, "whitened"),
    ],
)
def test_cv_of_any_search(options, shown):
    assert shown in legible(fit(FORMULA, DF, **options).plot_cv())


def test_cv_by_keeps_the_best_curve_of_each():
    res = fit(FORMULA, DF, rank=[1, 3], penalty=["lasso", "hard"])
    names = [text for text in legible(res.plot_cv(by="penalty")) if text.startswith("rank")]
    assert sorted(names) == ["rank 3, hard", "rank 3, lasso"]


def test_path_passes_through_the_fit(res):
    ax = res.plot_path(max_terms=3)
    norms = np.linalg.norm(res.coef, axis=1) * DF[res.coef.index].std(ddof=0)
    assert [text.get_text() for text in ax.texts] == list(norms.nlargest(3).index)
    heights = [dict(each.get_xydata())[res.lam] for each in ax.lines[:3]]
    np.testing.assert_allclose(heights, norms.nlargest(3), rtol=1e-3)


def test_coefficients_in_both_forms_and_units(res):
    per_sd = res.coef.mul(DF[res.coef.index].std(ddof=0), axis=0)
    for standardize, table in (False, res.coef), (True, per_sd):
        ax = res.plot_coef(standardize=standardize)
        names = [label.get_text() for label in ax.get_yticklabels()]
        assert sorted(names) == sorted(res.selected)
        np.testing.assert_allclose(ax.images[0].get_array(), table.loc[names])
        assert sum(ax.images[0].get_clim()) == 0
    ax = res.plot_coef("lines", x=np.arange(10)[::-1])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), res.coef.loc[ax.texts[0].get_text()][::-1])


def test_biplot_arrows_read_as_correlations(res):
    ax = res.plot_biplot((3, 1))
    points = np.asarray(ax.collections[0].get_offsets())
    scores = DF[res.B.index] @ res.B[["RR3", "RR1"]]
    np.testing.assert_allclose(points, (scores - scores.mean()) / scores.std(ddof=0), atol=1e-9)
    legible(ax)
    labels = [text for text in ax.texts if text.get_text()]
    assert len(labels) == 20
    for label in labels:
        read = np.array(label.xy) * ax.child_axes[0].get_xlim()[1] / ax.get_xlim()[1]
        np.testing.assert_allclose(read, np.corrcoef(DF[label.get_text()], points.T)[0, 1:])


def test_colours_follow_their_rows_past_dropped_ones():
    df = DF.assign(kind=np.where(DF["X1"] > 0, "up", "down"))
    df.loc[:4, "Y1"], df.loc[9, "kind"] = np.nan, None
    res = fit(FORMULA + " - kind", df, rank=2, lam=0.5)
    ax = res.plot_biplot(color="kind")
    scores = res.transform() / res.transform().std(ddof=0)
    np.testing.assert_allclose(ax.collections[1].get_offsets(), scores[df["kind"][5:] == "up"])
    assert {"kind", "up", "down", "missing"} <= set(legible(ax))


def test_stability(res):
    boot = res.bootstrap(6)
    left, right = res.plot_stability(boot, max_terms=12)
    draws = boot.importances[[label.get_text() for label in left.get_yticklabels()]]
    np.testing.assert_allclose([bar.get_width() for bar in left.patches], (draws > 0).mean())
    np.testing.assert_allclose(right.lines[0].get_xdata(), draws.median())
    with pytest.raises(penrrr.InputError, match="this fit's bootstrap"):
        res.at(n_selected=2).plot_stability(boot)


def test_penalties_are_the_papers():
    value, slope, rule = axes = penrrr.plot_penalties(lam=2, paper=True)
    t, y = value.lines[1].get_data()
    np.testing.assert_allclose(y, 4 - (abs(t) - 2) ** 2 * (abs(t) < 2), atol=1e-12)
    t, y = slope.lines[2].get_data()
    np.testing.assert_allclose(y, np.clip((3.7 * 2 - t) / 2.7, 0, 2), atol=1e-12)
    z, y = rule.lines[1].get_data()
    np.testing.assert_allclose(y, z - np.clip(z, -2, 2), atol=1e-12)
    assert np.isnan(rule.lines[2].get_ydata()).sum() == 2  # HARD's jumps are gaps
    assert "scad" in legible(axes)


def plots(res):
    return [
        res.plot_cv(),
        res.plot_path(),
        res.plot_coef(standardize=True),
        res.plot_coef("lines"),
        res.plot_biplot(),
        res.plot_diagnostics(),
    ]


def test_yeast_is_legible(yeast):
    res = fit("Y1 + ... + Y18 ~ .", yeast, rank=4)
    found = [legible(axes) for axes in plots(res)]
    assert all("SWI5_YPD" in each for each in found[1:5])
    assert {f"Y{k + 1}" for k in range(18)} <= set(found[2]) & set(found[4])


def test_an_empty_selection():
    res = fit(FORMULA, DF, rank=2, lam=[100, 90])
    found = [legible(axes) for axes in plots(res)]
    assert all(each[0].startswith("No term is selected") for each in found[1:5])


def test_names_stay_text_at_rank_one():
    names = ["$x$", "_a", "<b>x</b>", r"$\nope{$", "long " * 30]
    df = DF.rename(columns=dict(zip(["X1", "X2", "X3", "X4", "X5"], names))).iloc[:, :15]
    df["site"] = np.resize(["_u", "$v$", "w"], 100)
    res = fit(FORMULA, df, rank=1, lam=[0.002, 0.001])
    wanted = {r"\$x\$", "_a", "<b>x</b>"}
    assert wanted | {"site[T._u]"} <= set(legible(res.plot_coef()))
    assert wanted | {"_u", r"\$v\$", r"site: \$v\$"} <= set(legible(res.plot_biplot(color="site")))
    assert {"site", r"\$x\$"} <= set(legible(res.plot_path()))


def test_many_responses_thin_their_names():
    df, _ = penrrr.datasets.simulate(n=120, p=12, q=300)
    res = fit("Y1 + ... + Y300 ~ .", df, rank=2, lam=1)
    assert "Y1" in legible(res.plot_coef())
    assert "Responses\n(20 of 300)" in legible(res.plot_biplot(side_by_side=True, color="X1"))
    cells = res.plot_diagnostics()[0].collections[0].get_offsets()
    standardized = res.resid / np.sqrt((res.resid**2).sum() / (120 - 3))
    assert len(cells) < 21_000
    assert np.abs(cells[:, 1]).max() == pytest.approx(standardized.abs().max().max())


@settings(max_examples=8)
@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=25))
def test_labels_never_overlap(points):
    figure, ax = plt.subplots(figsize=(3, 2), layout="constrained")
    ax.set(xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[])
    label_points(ax, [NamedPoint(f"p{i}", point, "k") for i, point in enumerate(points)])
    label_ends(ax, [f"e{i}" for i in range(len(points))], [y for _, y in points], "k" * 25)
    assert {"p0", "e0"} <= set(legible(ax))
    plt.close(figure)


def test_given_axes_are_used_and_nothing_global_changes(res):
    before, (figure, axes) = dict(plt.rcParams), plt.subplots(1, 7)
    for ax, plot in zip(axes, [res.plot_cv, res.plot_path, res.plot_coef, res.plot_biplot]):
        assert plot(ax=ax) is ax
    assert list(res.plot_diagnostics(ax=list(axes[4:]))) == list(axes[4:])
    figure.savefig(io.BytesIO(), format="pdf", bbox_inches="tight")
    assert plt.get_fignums() == [figure.number]
    assert dict(plt.rcParams) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.plot_cv(by="ranks"), "Did you mean 'rank'"),
        (lambda res: res.plot_coef("line"), "Did you mean 'lines'"),
        (lambda res: res.plot_coef("lines", x=[1, 2]), "each of the 10 responses"),
        (lambda res: res.plot_coef(x=range(10)), "goes with kind='lines'"),
        (lambda res: res.plot_biplot((0, 1)), "from 1 to 3"),
        (lambda res: res.plot_biplot((1, 1)), "two different"),
        (lambda res: res.plot_biplot(color=pd.Series([1]).array), "each of the 100 rows"),
        (lambda res: res.plot_biplot(scaling=4), "not one of 1, 2, 3, None"),
        (lambda res: res.plot_biplot(sites="response"), "Did you mean 'responses'"),
        (lambda res: res.plot_biplot(site_labels=["a"]), "site_labels needs one value"),
        (lambda res: res.plot_path(labels=["a"]), "a function or a mapping"),
        (lambda res: res.plot_coef(labels={"x1": "a"}), "none of the model's.*mean 'X1'"),
        (lambda res: res.plot_diagnostics(ax="left"), "3 matplotlib Axes"),
        (lambda res: res.plot_stability(10), "bootstrap"),
        (lambda res: fit(FORMULA, DF, rank=1, lam=1).plot_cv(), "Nothing was chosen"),
        (lambda res: penrrr.plot_penalties("scda"), "Did you mean 'scad'"),
        (lambda res: penrrr.plot_penalties(lam=0), "above 0"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_no_figure(res, call, message):
    with pytest.raises(penrrr.InputError, match=message):
        call(res)
    assert not plt.get_fignums()


def test_a_fit_saved_without_rows(res, tmp_path):
    res.save(tmp_path / "fit", remove_data=True)
    bare = penrrr.load(tmp_path / "fit")
    assert all(plot().has_data() for plot in (bare.plot_cv, bare.plot_path, bare.plot_coef))
    for plot in bare.plot_biplot, bare.plot_diagnostics, bare.influence, bare.ordination:
        with pytest.raises(penrrr.InputError, match=f"{plot.__name__}.. needs the training rows"):
            plot()


def test_importing_penrrr_does_not_load_matplotlib():
    code = "import sys, penrrr; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_labels_rename_terms_in_every_plot(res):
    labels = {"X1": "Depth $", "X2": "Same", "X3": "Same", "Y1": "Yield", "unused": "?"}
    plots = res.plot_path, res.plot_coef, partial(res.plot_coef, "lines"), res.plot_biplot
    for plot in *plots, partial(res.plot_stability, res.bootstrap(3, n_jobs=1)):
        before, after = (legible(plot(max_terms=12, labels=each)) for each in (None, labels))
        assert {"X1", "X2", "X3"} <= set(before)
        assert set(after) == {labels.get(text, text).replace("$", r"\$") for text in before}
    assert {"x1", "y1"} <= set(legible(res.plot_coef(labels=str.lower)))
    assert {"a", "X2"} <= set(legible(res.plot_coef(labels=pd.Series({"X1": "a", "X2": np.nan}))))


def test_columns_and_levels_follow_their_terms():
    df = DF.assign(g=np.resize(["a", "b", "c"], 100))
    formula = "Y1 + Y2 + Y3 ~ g * X1 + bs(X2, df=3)"
    res = fit(formula, df, rank=2, penalty=None)
    labels = {"g": "Soil", "X1": "pH", "bs(X2, df=3)": "Age", "g[T.c]": "Clay", "g: c": "Clay"}
    shared = {"Clay", "pH", "Soil:pH[T.b]", "Age[2]"}
    assert shared | {"Soil[T.b]"} <= set(legible(res.plot_coef(labels=labels)))
    assert shared | {"Soil: a", "Soil: b"} <= set(legible(res.plot_biplot(labels=labels)))
    assert {"a", "b", "c"} <= set(legible(res.plot_biplot(labels={"g": ""})))
