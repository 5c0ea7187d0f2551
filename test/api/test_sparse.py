"""Sparse matrices as arguments and results, and what sparse ops and scatters refuse."""

import numpy as np
import pytest

import ferrule as fr
from ferrule.sparse import COO, CSC, CSR, from_dense

DENSE = np.array([[0, 1, 2], [3, 0, 0]], np.float32)
DATA, INDICES, INDPTR = np.array([1, 2, 3], np.float32), np.array([1, 2, 0], np.int32), np.array([0, 2, 3], np.int32)
MATRIX = CSR(DATA, INDICES, INDPTR, (2, 3))


def test_from_dense_counts_its_entries_outside_jit():
    matrix = from_dense(DENSE)
    assert (type(matrix), matrix.shape, matrix.dtype) == (CSR, (2, 3), np.float32)
    for got, want in ((matrix.data, DATA), (matrix.indices, INDICES), (matrix.indptr, INDPTR)):
        np.testing.assert_array_equal(np.asarray(got), want)
    np.testing.assert_array_equal(np.asarray(from_dense(DENSE * 0).toarray()), DENSE * 0)


def test_matrices_pass_through_jit_and_files(tmp_path):
    fr.compile(fr.trace(lambda m: (m.tocsc(), m.tocoo()), MATRIX)).save(tmp_path / "convert.ferrule")
    csc, coo = fr.load(tmp_path / "convert.ferrule")(MATRIX)
    assert (type(csc), type(coo), coo.shape) == (CSC, COO, (2, 3))
    for product in fr.jit(lambda *matrices: [m @ DENSE.T for m in matrices])(csc, coo):
        np.testing.assert_array_equal(np.asarray(product), DENSE @ DENSE.T)


def test_a_matrix_of_specs_names_its_capacity():
    spec = CSR(fr.spec(("nnz",)), fr.spec(("nnz",), fr.int32), fr.spec((3,), fr.int32), (2, 3))
    product = fr.compile(fr.trace(lambda m: m @ np.ones(3, np.float32), spec))
    assert np.asarray(product(MATRIX)).tolist() == [3, 3]
    assert np.asarray(product(CSR([5.0], [2], [0, 0, 1], (2, 3)))).tolist() == [0, 5]
    with pytest.raises(TypeError, match="was fixed to 3"):
        product(CSR(DATA, INDICES, INDPTR, (2, 4)))


def test_a_closed_over_matrix_is_a_weight():
    np.testing.assert_array_equal(np.asarray(fr.jit(lambda x: MATRIX @ x)(DENSE.T)), DENSE @ DENSE.T)


def test_a_scatter_leaves_other_entries_bit_for_bit():
    result = np.asarray(fr.scatter_add(np.array([-0.0, 1], np.float32), [1, -1], [2.0, 4.0]))
    assert result.tobytes() == np.array([-0.0, 7], np.float32).tobytes()


@pytest.mark.parametrize("use", [lambda m: m @ DENSE.T, CSR.toarray], ids=["product", "toarray"])
def test_bad_offsets_and_indices_fault(use, target):
    run = fr.jit(use, target=target)
    bad_offsets = [(INDICES, each) for each in ([0, 3, 2], [0, 2, 4], [0, -1, 3], [-1, 2, 3], [0, 2, 2**31 - 1])]
    for indices, indptr in [*bad_offsets, ([1, 3, 0], INDPTR), ([1, -1, 0], INDPTR)]:
        with pytest.raises(IndexError):
            np.asarray(run(CSR(DATA, indices, indptr, (2, 3))))
    np.testing.assert_array_equal(np.asarray(run(CSR(DATA, [1, 2, 99], [0, 2, 2], (2, 3))))[1], 0)


def test_a_wide_offset_is_not_cut_to_32_bits():
    with pytest.raises(IndexError):
        np.asarray(CSR(DATA, INDICES, np.array([0, 2, 2**32 + 3]), (2, 3)) @ DENSE.T)


@pytest.mark.parametrize(
    "call",
    [
        lambda: fr.jit(lambda x: from_dense(x, 2).data)(DENSE),
        lambda: COO(DATA, [0, 0, 1], [0, 3, 0], (2, 3)).toarray(),
        lambda: fr.scatter_add(DENSE, [0, 2], 1.0),
        lambda: fr.scatter_add(np.zeros(99), [0, -100], 1.0),
        lambda: fr.asarray(DENSE).at[[1, 0], [0, 3]].set(1.0),
        lambda: fr.jit(lambda x, i: x.at[i].set(1.0))(DENSE, -3),
    ],
)
def test_faults_are_raised_when_a_result_is_read(call):
    result = call()
    with pytest.raises(IndexError):
        np.asarray(result)


REFUSED = [
    (lambda: CSR(DATA, INDICES, INDPTR, (3, 3)), ValueError, "CSR: indptr needs 4 entries"),
    (lambda: CSC(DATA, INDICES, INDPTR, (2, 3)), ValueError, "one more than there are columns, not 3"),
    (lambda: CSR(DATA, INDICES[:2], INDPTR, (2, 3)), ValueError, "indices needs 3 entries, as data has, not 2"),
    (lambda: COO(DATA, INDICES, [0], (2, 3)), ValueError, "COO: col needs 3 entries"),
    (lambda: COO(DATA, INDICES, INDICES, (2, -3)), ValueError, "two sizes that are not negative"),
    (lambda: COO(DENSE, INDICES, INDICES, (2, 3)), ValueError, "data must be a vector, not of shape (2, 3)"),
    (lambda: COO(INDICES, INDICES, INDICES, (2, 3)), TypeError, "data must be float32 or float64, not int32"),
    (lambda: COO(DATA, DATA, INDICES, (2, 3)), TypeError, "row must be int32 or int64, not float32"),
    (lambda: MATRIX @ DENSE, ValueError, "matmul: cannot multiply a sparse matrix of shape (2, 3) by float32[2, 3]"),
    (lambda: MATRIX @ MATRIX, TypeError, "needs a dense right operand"),
    (lambda: from_dense(DENSE, 2), ValueError, "has 3 nonzeros, but nnz is 2"),
    (lambda: from_dense(DATA), ValueError, "from_dense: needs a matrix"),
    (lambda: from_dense(DENSE > 0), TypeError, "needs float32 or float64"),
    (lambda: fr.jit(lambda x: from_dense(x))(DENSE), ValueError, "needs nnz under jit"),
    (lambda: fr.scatter_add(DENSE, [0, 1], DENSE.T), ValueError, "scatter_add: cannot broadcast float32[3, 2]"),
    (lambda: fr.scatter_add(DENSE, [0.5], 1), TypeError, "needs indices of type"),
    (lambda: fr.scatter_add(DENSE, [0], 1, axis=2), ValueError, "axis 2 is out of range"),
    (lambda: fr.scatter_add(INDICES, [0], 0.5), TypeError, "cannot add float32 values into int32[3]"),
    (lambda: fr.scatter_add(DENSE[:0], [0], 1), IndexError, "out of range"),
    (lambda: fr.asarray(DENSE).at[2].set(0), IndexError, "at[...].set: 2 is out of range for axis 0"),
    (lambda: fr.asarray(DENSE).at[0].add(DENSE), ValueError, "to the indexed shape [3]"),
    (lambda: fr.asarray(DENSE).at[DENSE > 0].set(0), TypeError, "use fr.where"),
]


@pytest.mark.parametrize(("call", "kind", "message"), REFUSED, ids=[message for *_, message in REFUSED])
def test_refusals(call, kind, message):
    with pytest.raises(kind) as caught:
        call()
    assert isinstance(caught.value, fr.Error)
    assert message in str(caught.value)
    assert __file__ in str(caught.value)
