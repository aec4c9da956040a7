"""Large X through each interface: every container, ids, variants, and what is saved."""

import os
import pickle
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from bed_reader import open_bed, to_bed
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import penrrr
from penrrr.formula import from_arrays, from_formula
from penrrr.sklearn import PenalizedRRRegressor
from penrrr.tables import ids

N, P = 70, 12
LASSO = {"rank": 2, "penalty": "lasso", "lam": [0.2, 0.05], "cv": 3}
IID = [f"m{i}" for i in range(N)]
SID = [f"rs{j}" for j in range(P)]
SITES = {
    "chromosome": np.repeat(["X", "10", "2"], P // 3),
    "bp_position": np.arange(1, P + 1) * 100,
    "allele_1": ["A"] * P,
    "allele_2": ["G"] * P,
}

rng = np.random.default_rng(0)
COMPLETE = rng.integers(0, 3, (N, P)).astype(float)
HOLED = np.where(rng.random((N, P)) < 0.08, np.nan, COMPLETE)
AGE = rng.normal(size=N)
Y = (
    COMPLETE[:, [1, 5, 9]] @ [[2, 1, 0], [0, 2, 2], [2, 3, 2]]
    + AGE[:, None]
    + rng.normal(size=(N, 3))
)
FRAME = pd.DataFrame(Y, IID, ["a", "b", "c"]).assign(age=AGE, sex=rng.choice(["f", "m"], N))


def int8(values):
    return np.nan_to_num(values, nan=-127).astype(np.int8)


def plink(folder, values=HOLED, name="g.bed", count_A1=True, **properties):
    to_bed(
        folder / name, np.ascontiguousarray(values), {"iid": IID, "sid": SID} | SITES | properties
    )
    return open_bed(folder / name, count_A1=count_A1)


def held(kind, values, folder):
    """The values in a container. As int8 or in a PLINK file, their gaps are missing genotypes."""
    if kind == "plink":
        return plink(folder, values)
    if kind == "memmap":
        np.save(folder / "x.npy", int8(values))
        return np.load(folder / "x.npy", mmap_mode="r")
    if kind == "zarr":
        return zarr.array(values.astype(np.float32), store=str(folder / "x.zarr"), chunks=(N, 6))
    if kind == "hdf5":
        return h5py.File(folder / "x.h5", "w").create_dataset("x", data=values)
    if kind == "dask":
        return da.from_array(int8(values), (40, P))
    if kind == "frame":
        return pd.DataFrame(int8(values), IID, SID)
    return int8(values) if kind == "int8" else values.astype(kind)


def assert_same_fit(res, plain):
    assert_allclose(res.params, plain.params, atol=1e-7)
    assert_allclose(res.cv_curve["cv_error"], plain.cv_curve["cv_error"], rtol=1e-7)


@pytest.fixture(scope="module")
def plain():
    """float64 in memory, whose gaps the older machinery fills."""
    return penrrr.PenalizedRRR(Y, HOLED, missing="impute").fit(**LASSO)


@pytest.mark.parametrize(
    "kind", ["int8", "float32", "frame", "memmap", "zarr", "hdf5", "plink", "dask"]
)
def test_every_container_gives_the_float64_fit_through_each_interface(kind, plain, tmp_path):
    G = held(kind, HOLED, tmp_path)
    missing = "impute" if kind in ("float32", "zarr", "hdf5") else "drop"
    arrays = penrrr.PenalizedRRR(Y, G, missing=missing).fit(**LASSO)
    formula = penrrr.fit("a + b + c ~ G", FRAME, missing=missing, **LASSO)
    estimator = PenalizedRRRegressor(missing=missing, **LASSO).fit(G, Y)
    for res in arrays, formula, estimator.results_:
        assert_same_fit(res, plain)
    expected = plain.fittedvalues
    assert_allclose(arrays.resid, plain.resid, atol=1e-7)
    assert_allclose(np.asarray(arrays.predict(G)), expected, atol=1e-7)
    assert_allclose(estimator.predict(G), expected, atol=1e-7)
    assert f"training mean: {np.isnan(HOLED).sum()}." in " ".join(formula.record.notes)

    formula.save(tmp_path / "fit")
    for again in penrrr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(formula)):
        assert_allclose(again.predict(FRAME, matrices=G), expected, atol=1e-7)
        if kind in ("int8", "float32", "frame"):
            assert_allclose(again.at(lam=0.1).params, plain.at(lam=0.1).params, atol=1e-7)
        else:
            with pytest.raises(penrrr.InputError, match="not saved with this fit"):
                again.at(lam=0.1)


@pytest.mark.parametrize("kind", ["int8", "plink"])
def test_other_terms_stand_beside_a_matrix_and_have_gaps_of_their_own(kind, tmp_path):
    G = held(kind, HOLED, tmp_path)
    frame = FRAME.assign(age=np.where(np.arange(N) % 9, AGE, np.nan), w=np.arange(N) % 4)
    options = LASSO | {"missing": "impute", "weights": "w"}
    res = penrrr.fit("a + b + c ~ sex + G + age", frame, **options)
    wide = frame.join(pd.DataFrame(HOLED, IID, SID))
    expected = penrrr.fit("a + b + c ~ sex + rs0 + ... + rs11 + age", wide, **options)
    assert_same_fit(res, expected)
    res.save(tmp_path / "fit")
    again = penrrr.load(tmp_path / "fit")
    assert_allclose(again.predict(frame, matrices={"G": G}), expected.predict(wide), atol=1e-7)
    assert_allclose(res.get_prediction(frame, matrices=G).summary_frame().iloc[:, :1],
                    expected.predict(wide)[["a"]], atol=1e-7)  # fmt: skip
    if kind == "int8":
        assert_allclose(again.fittedvalues, expected.fittedvalues, atol=1e-7)


def test_the_default_and_what_follows_it_work_on_a_file(tmp_path):
    frame = FRAME.iloc[::-1].iloc[:60]
    G = plink(tmp_path)
    res = penrrr.fit("a + b + c ~ G", frame, covariates="age", cv=3)
    G = pd.DataFrame(HOLED, IID, SID)  # noqa: F841
    expected = penrrr.fit("a + b + c ~ G", frame, covariates="age", cv=3, missing="impute")
    assert_allclose(res.coef, expected.coef, atol=1e-6)
    assert res.at(n_selected=3).selected == expected.at(n_selected=3).selected
    assert set(res.at(n_selected=3).selected) == {"rs1", "rs5", "rs9"}
    assert_allclose(res.predict(FRAME[:10]), expected.predict(FRAME[:10]), atol=1e-6)  # by id
    assert "rs5" in str(res.summary())


def test_nan_follows_missing_but_a_missing_genotype_only_raises(tmp_path):
    X = COMPLETE.copy()
    X[3, 2] = np.nan
    on_disk = held("hdf5", X, tmp_path)
    assert_array_equal(from_arrays(Y, on_disk).X.dense(), np.delete(X, 3, axis=0))
    assert from_arrays(Y, int8(X)).n_dropped == 0
    with pytest.raises(penrrr.InputError, match=r"missing in 'rs2' \(1\), first in row 'm3'"):
        from_arrays(FRAME[["a"]], plink(tmp_path, X), missing="raise")
    with pytest.raises(penrrr.InputError, match="X has NaN"):
        PenalizedRRRegressor(**LASSO).fit(on_disk, Y)
    on_disk[3, 2] = np.inf
    with pytest.raises(penrrr.InputError, match=r"'X3' is infinite \(inf\) in row 3"):
        from_arrays(Y, on_disk)


def test_a_dask_array_is_summed_only_where_that_applies():
    X = da.from_array(COMPLETE, (40, 5))
    assert penrrr.PenalizedRRR(Y, X).fit(**LASSO).record.has_stored_x is False
    labels = (np.median(Y, axis=0) < Y).astype(int)
    res, expected = (
        penrrr.PenalizedRRR(y, x, family="binomial").fit(**LASSO | {"lam": [0.1, 0.05]})
        for y, x in [(da.from_array(labels, 30), X), (labels, COMPLETE)]
    )
    assert_same_fit(res, expected)
    wide = np.hstack([COMPLETE, np.zeros((N, 5000))])
    res, expected = (
        penrrr.PenalizedRRR(Y, x).fit(rank=2, penalty="lasso", lam=0.2)
        for x in (da.from_array(wide, (N, 3000)), wide)
    )
    assert_allclose(res.params, expected.params, atol=1e-7)


# The formula


@pytest.mark.parametrize("hold", [np.asarray, int8, sparse.csr_array])
def test_a_matrix_takes_part_in_the_operators(hold):
    G = hold(COMPLETE)  # noqa: F841
    sample = from_formula("a ~ age + G - G2 + G3:age - 1", FRAME)
    assert sample.design.terms == ["age", "G1", *(f"G{j}" for j in range(3, P + 1)), "G3:age"]
    expected = np.column_stack([AGE, np.delete(COMPLETE, 1, axis=1), COMPLETE[:, 2] * AGE])
    assert_array_equal(sample.X.dense(), expected)


def test_columns_in_another_order_are_saved(tmp_path):
    G = int8(HOLED)  # noqa: F841
    penrrr.fit("a + b + c ~ G - G2 + G2", FRAME, **LASSO).save(tmp_path / "fit")
    moved = penrrr.PenalizedRRR(Y, HOLED[:, [0, *range(2, P), 1]], missing="impute").fit(**LASSO)
    assert_allclose(penrrr.load(tmp_path / "fit").fittedvalues, moved.fittedvalues, atol=1e-7)


def test_a_frame_from_the_scope_is_matched_by_label_and_may_be_the_covariates():
    H = FRAME[["age", "sex"]].rename(columns=str.upper).iloc[::-1]
    sample = from_formula("a ~ b", FRAME, covariates="H")
    assert_array_equal(sample.U[:, 1:], np.column_stack([AGE, FRAME.sex == "m"]))
    H = FRAME[["age"]]
    assert from_formula("a ~ H", FRAME).design.terms == ["age"]
    H = H + 1
    with pytest.raises(penrrr.InputError, match="different one of that name"):
        from_formula("a ~ H", FRAME)
    H = pd.DataFrame({"z": AGE})
    with pytest.raises(penrrr.InputError, match="only numbered"):
        from_formula("a ~ H", FRAME.set_axis(pd.Index(range(N), name="id")[::-1]))


def test_too_many_columns_are_refused_before_they_are_named():
    for X in da.zeros((N, 10**9), chunks=-1), np.broadcast_to(np.int8(0), (N, 10**9)):
        with pytest.raises(penrrr.InputError, match="the limit is 5,000,000"):
            penrrr.PenalizedRRR(Y, X)


def test_int8_with_gaps_takes_less_memory_than_itself():
    G = np.random.default_rng(0).integers(0, 3, (4000, 3000), np.int8)
    G[::7, ::5] = -127
    frame = pd.DataFrame({"y": np.arange(4000.0), "age": np.where(np.arange(4000) % 50, 1, np.nan)})
    from_formula("y ~ G + age", frame)  # loads the compiled code
    tracemalloc.start()
    from_formula("y ~ G + age", frame)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.75 * G.nbytes


# Rows


def file_ids(iid, fid=None):
    return pd.MultiIndex.from_arrays([fid or ["0"] * len(iid), iid], names=["fid", "iid"])


@given(st.permutations(range(1, 13)), st.lists(st.integers(0, 11), min_size=1), st.integers(0, 5))
def test_a_row_is_matched_rightly_or_refused(iid, rows, form):
    known = file_ids([f"{each:03}" for each in iid])
    table = pd.DataFrame({"id": [iid[row] for row in rows], "y": 0.5})
    frame = [
        table.set_index("id"),
        table.rename(columns={"id": "IID"}),
        table.astype(float).set_index("id"),
        table,  # the next three have only row numbers, which are among the ids
        table.set_axis(range(1, len(rows) + 1)),
        table.set_axis([each % 12 + 1 for each in table["id"]]).drop(columns="id"),
    ][form]
    if form < 3:
        assert_array_equal(ids.plink_rows(frame, known, "G"), rows)
    else:
        with pytest.raises(penrrr.InputError, match="only numbered"):
            ids.plink_rows(frame, known, "G")


def test_ids_that_repeat_across_families_need_the_family():
    known = file_ids(["1", "2", "1", "3"], ["a", "a", "b", "b"])
    frame = pd.DataFrame({"FID": ["b", "a"], "IID": [1, 2]})
    for each in frame, frame.set_index(["FID", "IID"]), frame.set_index(["IID", "FID"]):
        assert_array_equal(ids.plink_rows(each, known, "G"), [2, 1])
    assert_array_equal(ids.plink_rows(frame[["IID"]][1:], known, "G"), [1])
    with pytest.raises(penrrr.InputError, match=r"Several rows of G have the id 1\. .*'fid'"):
        ids.plink_rows(frame[["IID"]], known, "G")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.rename(index={"m3": "x"}), "G has no row for 1 of the data's 70 ids: 'x'"),
        (FRAME.rename(index=str.upper), "None of the data's ids is in G. The data has 'M0'"),
        (FRAME[::-1].reset_index(names="mouse"), r"\.set_index\('mouse'\)"),
        (FRAME.reset_index(drop=True)[::-1], "only numbered"),
        (FRAME.reset_index(drop=True)[:60], "only numbered"),
    ],
)
def test_ids_that_do_not_match_name_the_cause(frame, message, tmp_path):
    G = plink(tmp_path)  # noqa: F841
    with pytest.raises(penrrr.InputError, match=message):
        from_formula("a ~ G", frame)


def test_each_interface_matches_a_files_rows_by_id(tmp_path):
    rows = np.random.default_rng(1).permutation(N)[:50]
    G = plink(tmp_path, COMPLETE)
    frame = FRAME.iloc[rows]
    responses = frame[["a", "b", "c"]]
    expected = penrrr.PenalizedRRR(Y[rows], COMPLETE[rows]).fit(**LASSO)
    assert_same_fit(PenalizedRRRegressor(**LASSO).fit(G, responses).results_, expected)
    res = penrrr.PenalizedRRR(responses, G, covariates=FRAME[["age"]]).fit(**LASSO)
    assert_allclose(res.predict(G, covariates=frame[["age"]]), res.fittedvalues, atol=1e-10)
    assert_array_equal(res.record.sample.X.dense(), COMPLETE[rows])

    by_position = penrrr.fit("a + b + c ~ G", FRAME.reset_index(drop=True), **LASSO)
    assert "go by position" in by_position.record.notes[0]
    with pytest.raises(penrrr.InputError, match="matrices="):  # these may be other people
        by_position.predict(FRAME.reset_index(drop=True))


# Variants


@pytest.mark.parametrize("chunk", [0, 2**20])  # with 0, the new rows stay packed
def test_variants_are_found_in_another_file_whichever_allele_it_counts(
    chunk, plain, tmp_path, monkeypatch
):
    monkeypatch.setattr("penrrr.formula.design.CHUNK", chunk)
    sid = ["rs0", ".", "rs2", "rs2", "rs4", "rs4", *SID[6:]]
    res = penrrr.PenalizedRRR(Y, plink(tmp_path, sid=sid)).fit(**LASSO)
    assert list(res.coef.index[:4]) == ["rs0", "X:200:A:G", "rs2:X:300:A:G", "rs2:X:400:A:G"]

    kept = np.flatnonzero(res.importance)[::-1]
    swapped = kept % 2 == 1
    properties = {name: np.array(each)[kept] for name, each in (SITES | {"sid": sid}).items()}
    properties["allele_1"] = np.where(swapped, "G", "A")
    properties["allele_2"] = np.where(swapped, "A", "G")
    values = np.where(swapped, 2 - HOLED[:, kept], HOLED[:, kept])
    for count_A1 in True, False:
        predicted = res.predict(plink(tmp_path, values, "new.bed", count_A1, **properties))
        assert_allclose(predicted, plain.fittedvalues, atol=1e-7)
        assert list(predicted.index) == IID

    with pytest.raises(penrrr.InputError, match="alleles T/G in X, but had A/G"):
        res.predict(plink(tmp_path, HOLED, "new.bed", sid=sid, allele_1=[*"AAAAAAAAATAA"]))
    with pytest.raises(penrrr.InputError, match=r"lacks 1 of .*: rs9\."):
        other = {"sid": [*sid[:9], "x", *sid[10:]], "bp_position": SITES["bp_position"] % 1000}
        other["bp_position"][10:] += 1000
        res.predict(plink(tmp_path, HOLED, "new.bed", **other))


def test_a_changed_file_is_refused_but_new_rows_can_still_be_predicted(plain, tmp_path):
    G = plink(tmp_path)  # noqa: F841
    res = penrrr.fit("a + b + c ~ G", FRAME, **LASSO)
    plink(tmp_path, HOLED[::-1])
    os.utime(tmp_path / "g.bed", (0, 0))
    calls = [lambda: res.at(lam=0.1), res.infer, res.cross_validate, res.predict, lambda: res.resid]
    for call in [*calls, lambda: res.save(tmp_path / "fit")]:
        with pytest.raises(penrrr.InputError, match=r"g\.bed has changed"):
            call()
    with pytest.raises(penrrr.InputError, match=r"g\.bed has changed"):
        res.predict(FRAME)
    new = plink(tmp_path, name="new.bed")
    for each in res, pickle.loads(pickle.dumps(res)):
        assert_allclose(each.predict(FRAME, matrices=new), plain.fittedvalues, atol=1e-7)
        assert "has changed" in " ".join(str(each.summary()).split())


def test_an_opened_file_is_refused_once_it_has_been_rewritten(tmp_path):
    G = plink(tmp_path)
    penrrr.fit("a + b + c ~ G", FRAME, **LASSO)
    reopened = plink(tmp_path, HOLED[::-1], iid=IID[::-1])
    os.utime(tmp_path / "g.bed", (0, 0))  # for a coarse clock
    with pytest.raises(penrrr.InputError, match=r"has changed.*Open it again"):
        penrrr.fit("a + b + c ~ G", FRAME, eval_env={"G": G}, **LASSO)
    res = penrrr.fit("a + b + c ~ G", FRAME, eval_env={"G": reopened}, **LASSO)
    assert {"rs1", "rs5", "rs9"} <= set(res.selected)


def test_visits_with_one_id_stay_in_one_fold(tmp_path):
    rng = np.random.default_rng(1)
    to_bed(tmp_path / "w.bed", rng.integers(0, 3, (N, 200), np.int8), {"iid": IID})
    noise = pd.DataFrame(rng.normal(size=(N, 2)), IID, ["a", "b"])
    visits = pd.concat([noise + 0.2 * rng.normal(size=(N, 2)) for _ in range(3)])
    options = {"eval_env": {"G": open_bed(tmp_path / "w.bed")}, "penalty": None, "ridge": [1, 99]}
    res = penrrr.fit("a + b ~ G", visits, **options)
    assert res.cv_rsquared.max() < 0.1 and "Ids repeat" in str(res.summary())
    assert penrrr.fit("a + b ~ G", visits, time=False, **options).cv_rsquared.min() > 0.5


@pytest.mark.parametrize("ids", [np.arange(1.0, N + 1), np.arange(2, N + 2)])
def test_a_column_that_mostly_holds_the_ids_rules_out_positions(ids, tmp_path):
    G = plink(tmp_path, iid=[str(i) for i in range(1, N + 1)])
    frame = FRAME.reset_index(drop=True).assign(animal=ids[::-1])
    with pytest.raises(penrrr.InputError, match=r"set_index\('animal'\)"):
        penrrr.fit("a + b + c ~ G", frame, eval_env={"G": G}, **LASSO)


def test_a_missing_genotype_is_one_in_any_new_rows(tmp_path):
    row = np.flatnonzero(np.isnan(HOLED[:, 5]))[0]
    res = penrrr.PenalizedRRR(Y, int8(HOLED)).fit(**LASSO)
    assert_allclose(res.predict(int8(HOLED)[row]), res.fittedvalues[row : row + 1])
    res = penrrr.fit("a + b + c ~ G + age", FRAME, eval_env={"G": plink(tmp_path)}, **LASSO)
    res.save(tmp_path / "fit")
    joined = FRAME.join(pd.DataFrame(int8(HOLED), IID, SID))
    for each in res, penrrr.load(tmp_path / "fit"):
        assert_allclose(each.predict(joined), res.fittedvalues)


def test_predict_reads_only_the_selected_columns_of_a_stored_array(tmp_path, monkeypatch):
    res = penrrr.PenalizedRRR(Y, int8(COMPLETE)).fit(rank=2, penalty="lasso", lam=0.3)
    new = h5py.File(tmp_path / "x.h5", "w").create_dataset("x", data=int8(COMPLETE))
    read = []
    get = h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda *args: read.append(get(*args)) or read[-1]
    )
    assert_allclose(res.predict(new), res.fittedvalues, atol=1e-10)
    assert sum(each.size for each in read) == N * len(res.selected) < N * P


def test_the_genome_is_drawn_in_order_from_a_saved_fit(tmp_path):
    G = plink(tmp_path)  # noqa: F841
    res = penrrr.fit("a + b + c ~ age + G", FRAME, **LASSO)
    res.save(tmp_path / "fit")
    again = penrrr.load(tmp_path / "fit")
    in_order = SID[8:] + SID[4:8] + SID[:4]
    for y, heights in ("importance", res.importance), ("pvalue", -np.log10(res.terms["pvalue"])):
        ax = again.plot_genome(y, max_terms=2)
        assert [each.get_text() for each in ax.get_xticklabels()] == ["2", "10", "X"]
        points = np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "o"])
        expected = heights[in_order]
        assert_allclose(points[np.argsort(points[:, 0]), 1], expected[expected > 0])
        assert [each.get_text() for each in ax.texts] == list(expected.nlargest(2).index)
    with pytest.raises(penrrr.InputError, match="needs terms from a PLINK file"):
        penrrr.fit("a + b + c ~ age + sex", FRAME, **LASSO).plot_genome()


@pytest.mark.parametrize(
    ("formula", "covariates"), [("a + b + c ~ G + .", None), (". ~ G", "age + sex")]
)
def test_a_dot_skips_the_columns_that_match_the_rows(formula, covariates, tmp_path):
    numbers = np.arange(N) + 1000
    G = plink(tmp_path, iid=numbers.astype(str), fid=(numbers // 4).astype(str))  # noqa: F841
    with_columns = FRAME.assign(FID=numbers // 4, IID=numbers).reset_index(drop=True)
    indexed = FRAME.set_axis(numbers.astype(str))
    res = penrrr.fit(formula, with_columns, covariates=covariates, **LASSO)
    assert_same_fit(res, penrrr.fit(formula, indexed, covariates=covariates, **LASSO))
