"""The decompositions that `lower-linalg` writes, run as loops by a consumer of StableHLO, against SciPy's LAPACK.

    decompositions.py [xla|iree|tracelo [ORDER...]]

Without orders, it checks one small order in `f32` and another in `c128`; with them, each order in all four dtypes.
Each error is in units of the dtype's epsilon, relative to the matrix's norm, and the largest of each kind is printed.
Every batch holds one matrix of each of the families below, so that its matrices need different numbers of iterations.
"""

import itertools
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse
from command import run_tracelo, tracelo

CONSUMER, ORDERS = sys.argv[1] if sys.argv[1:] else "xla", [int(order) for order in sys.argv[2:]]
NAMES = {"f4": "f32", "f8": "f64", "c8": "complex<f32>", "c16": "complex<f64>", "i4": "i32", "i8": "i64"}
IREE_FLAGS = [
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]
rng = np.random.default_rng(0)
worst = defaultdict(dict)


def run_iree(text, inputs, count):
    tools = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([tools / "iree-compile", *IREE_FLAGS, "-", "-o", "module"], input=text, cwd=folder, check=True)
        command = [tools / "iree-run-module", "--module=module", "--function=main", "--device=local-sync"]
        for index, value in enumerate(inputs):
            np.save(f"{folder}/{index}.npy", np.ascontiguousarray(value))
            command.append(f"--input=@{index}.npy")
        command += [f"--output=@out{index}.npy" for index in range(count)]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return [np.load(f"{folder}/out{index}.npy") for index in range(count)]


def tensor(x):
    return f"tensor<{''.join(f'{extent}x' for extent in x.shape)}{NAMES[x.dtype.str[1:]]}>"


def run_op(op, attributes, inputs, like):
    """Runs one op, whose results have the types of `like`."""
    takes, gives = (", ".join(map(tensor, side)) for side in (inputs, like))
    names, results = (", ".join(f"%{x}{at}" for at in range(len(side))) for x, side in [("x", inputs), ("y", like)])
    text = f"""func.func @main({", ".join(f"%x{at}: {tensor(x)}" for at, x in enumerate(inputs))}) -> ({gives}) {{
      {results} = "{op}"({names}) {{{attributes}}} : ({takes}) -> ({gives})
      return {results} : {gives}
    }}""".encode()
    text = tracelo("opt", "-", "--pass", "lower-linalg" if CONSUMER == "xla" else "expand-linalg", text=text)
    assert not any(word in text for word in (b"custom_call", b"chlo.", b"tracelo.linalg")), attributes
    if CONSUMER == "xla":
        import jax
        from xla import run_xla

        jax.config.update("jax_enable_x64", True)
        return run_xla(text.decode(), inputs)
    assert b"composite" not in text, attributes
    return run_iree(text, inputs, len(like)) if CONSUMER == "iree" else run_tracelo(text, inputs)


def run(routine, inputs, *results):
    """Each result is a dtype and its extents after the batch."""
    batch = inputs[0].shape[: -1 if routine in ("gtsv", "lagts", "csrmm") else -2]
    like = [np.empty((*batch, *extents), dtype) for dtype, *extents in results]
    return run_op("tracelo.linalg", f'routine = "{routine}"', inputs, like)


def normal(dtype, *shape):
    parts = rng.standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def real(dtype):
    return np.finfo(dtype).dtype


def wide(x):
    return x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)


def adjoint(a):
    return a.mT.conj()


def norm(x):
    return np.sqrt((abs(wide(x)) ** 2).sum((-2, -1), keepdims=True))


def lapack(name, a, *arguments, **options):
    """Each result of LAPACK's routine, for each matrix of the batch."""
    function = scipy.linalg.get_lapack_funcs(name, (a,))
    each = [function(*problem, **options) for problem in zip(a, *arguments, strict=True)]
    return [np.stack(parts) for parts in zip(*each, strict=True)]


def families(dtype, rows, columns, hermitian=False):
    """Random matrices, graded and repeated spectra, low rank, graded elements, special patterns and extreme scales."""
    count, limits = min(rows, columns), np.finfo(dtype)
    left, right = (np.linalg.qr(normal(np.result_type(dtype, "f8"), extent, count))[0] for extent in (rows, columns))
    spectra = [np.geomspace(1, limits.eps, count), np.arange(count) % 2 + 1, np.arange(count) < count / 3]
    random, grades = normal(left.dtype, rows, columns), np.geomspace(1, limits.eps, rows)[:, None]
    matrices = [random, *(left * values @ adjoint(left if hermitian else right) for values in spectra)]
    matrices += [random * grades * np.geomspace(1, limits.eps, columns), random * 0, random * 0 + 1]
    matrices += [np.eye(rows, columns), np.eye(rows, columns, -1), np.roll(np.eye(rows, columns), 1, 0)]
    matrices += [random * float(limits.tiny) ** 0.75, random * float(limits.max) ** 0.9]
    return np.stack([(a + adjoint(a)) / 2 if hermitian else a for a in matrices]).astype(dtype)


def hold(kind, difference, a, scale=None):
    """Holds the difference, relative to the norm of `a` or to `scale`, to a bound that grows as rounding errors do."""
    scale = norm(a) if scale is None else scale
    errors = (norm(difference) / np.where(scale == 0, 1, scale) / np.finfo(a.dtype).eps).ravel()
    assert (errors <= 8 * np.sqrt(max(a.shape[-2:]))).all(), f"{kind} of {tensor(a)}: {errors.astype(float).round(1)}"
    worst[kind][a.dtype.name] = max(worst[kind].get(a.dtype.name, 0), errors.max())


def hold_orthonormal(kind, q):
    hold(f"{kind}: orthogonality", adjoint(wide(q)) @ wide(q) - np.eye(q.shape[-1]), q)


def assert_close(ours, theirs, name):
    """For the results that LAPACK's conventions determine, of well-conditioned problems."""
    for got, want in zip(ours, theirs, strict=True):
        tolerance = 2000 * np.finfo(want.dtype).eps * abs(want).max(initial=0) if want.dtype.kind in "fc" else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, err_msg=name)


def spoiled(a):
    """The batch, and then its first matrix with a NaN and with an infinity."""
    a = np.concatenate([a, a[:1], a[:1]])
    a[-2:, 0, 0] = np.nan, np.inf
    return a


def sound(results):
    """The results for the batch that was `spoiled`, once its last two matrices, and only those, are seen to fail."""
    assert results[-1].tolist() == [0] * (len(results[-1]) - 2) + [1, 1], results[-1]
    return [x[:-2] for x in results]


def check_qr(dtype, m, n):
    a, k = families(dtype, m, n), min(m, n)
    packed, taus = run("geqrf", [spoiled(a)], (dtype, m, n), (dtype, k))
    assert not np.isfinite(packed[-2:]).all((-2, -1)).any()
    packed, taus = packed[:-2], taus[:-2]
    determined = [0, 5, 7, -2, -1]
    assert_close(
        [packed[determined, 0, 0], taus[determined]],
        [(theirs := lapack("geqrf", a[determined]))[0][:, 0, 0], theirs[1]],
        "QR",
    )
    (q,) = run("orgqr", [np.ascontiguousarray(packed[..., :k]), taus], (dtype, m, k))
    hold("QR: residual", wide(q) @ wide(np.triu(packed[:, :k])) - a, a)
    hold_orthonormal("QR", q)

    marks = np.zeros((len(a), n), "i4")
    marks[2, n // 2] = marks[2, -1] = 1
    packed, order, taus = run("geqp3", [a, marks], (dtype, m, n), ("i4", n), (dtype, k))
    assert_close([packed[:1], order[:1], taus[:1]], lapack("geqp3", a[:1])[:3], "pivoted QR")
    assert order[2, : marks[2].sum()].tolist() == (np.flatnonzero(marks[2]) + 1).tolist()
    q = lapack("orgqr", packed[..., :k], taus)[0]
    permuted = np.take_along_axis(a, order[:, None] - 1, -1)
    hold("Pivoted QR: residual", wide(q) @ wide(np.triu(packed[:, :k])) - permuted, a)


def check_reflectors(dtype, m):
    packed, taus = lapack("geqrf", normal(dtype, 2, m, m))[:2]
    q, c = lapack("orgqr", packed, taus)[0], normal(dtype, 2, m, m)
    for letters, product in [("L N", q @ c), ("L C", adjoint(q) @ c), ("R N", c @ q), ("R C", c @ adjoint(q))]:
        assert_close(run(f"ormqr {letters}", [packed, taus, c], (dtype, m, m)), [product], letters)


def check_eigh(dtype, n):
    a, results = families(dtype, n, n, hermitian=True), [(dtype, n, n), (real(dtype), n), ("i4",)]
    unread = np.triu(np.full((n, n), np.nan, dtype), 1)
    vectors, values, _ = sound(run("syevd V L", [spoiled(np.tril(a) + unread)], *results))
    hold("`eigh`: residual", wide(a) @ wide(vectors) - wide(vectors) * values[:, None], a)
    hold_orthonormal("`eigh`", vectors)
    nothing, alone, _ = sound(run("syevd N U", [spoiled(np.triu(a) + unread.T)], *results))
    assert not nothing.any()
    for found in (values, alone):
        hold("`eigh`: values", (found - np.linalg.eigvalsh(a.astype(np.result_type(dtype, "f8"))))[:, None], a)


def check_svd(dtype, m, n, mode):
    a, k = families(dtype, m, n), min(m, n)
    left, right = (m, n) if mode == "A" else (k, k)
    results = [(dtype, m, n), (real(dtype), k), (dtype, m, left), (dtype, right, n), ("i4",)]
    _, values, u, vh, _ = sound(run(f"gesdd {mode}", [spoiled(a)], *results))
    hold("SVD: values", (values - np.linalg.svdvals(a.astype(np.result_type(dtype, "f8"))))[:, None], a)
    if mode != "N":
        hold("SVD: residual", wide(u[..., :k]) * values[:, None] @ wide(vh[:, :k]) - a, a)
        hold_orthonormal("SVD", u)
        hold_orthonormal("SVD", adjoint(vh))


def check_reductions(dtype, n):
    def basis(packed, taus):
        q = np.tile(np.eye(n, dtype=dtype), (len(packed), 1, 1))
        if n > 1:
            q[:, 1:, 1:] = lapack("orgqr", packed[:, 1:, :-1], taus)[0]
        return wide(q)

    a = families(dtype, n, n)
    packed, taus, _ = run("gehrd", [a], (dtype, n, n), (dtype, n - 1), ("i4",))
    q = basis(packed, taus)
    hold("Hessenberg: residual", q @ wide(np.triu(packed, -1)) @ adjoint(q) - a, a)

    a = families(dtype, n, n, hermitian=True)
    results = [(dtype, n, n), (real(dtype), n), (real(dtype), n - 1), (dtype, n - 1), ("i4",)]
    packed, diagonal, beside, taus, _ = run("sytrd L", [a], *results)
    band = np.stack([np.diag(d) + np.diag(e, 1) + np.diag(e, -1) for d, e in zip(diagonal, beside, strict=True)])
    q = basis(packed, taus)
    hold("Tridiagonal form: residual", q @ wide(band) @ adjoint(q) - a, a)
    # Each step magnifies the rounding of those before, so only small matrices can be compared element by element.
    if 1 < n < 10:
        name = "hetrd" if a.dtype.kind == "c" else "sytrd"
        assert_close(run("sytrd U", [a[:1]], *results), lapack(name, a[:1], lower=0), "the upper tridiagonal form")


def check_general(dtype, n):
    a, is_real = families(dtype, n, n), np.dtype(dtype).kind == "f"
    parts, square = [(dtype, n)] * (1 + is_real), (dtype, n, n)

    def joined(parts):
        return parts[0] + 1j * parts[1] if is_real else parts[0]

    def hold_values(values):
        # Only the normal matrices have eigenvalues that rounding moves no further than it moves their elements.
        for at in (5, 6, 7, 9):
            distances = abs(values[at][:, None] - np.linalg.eigvals(a[at].astype("c16")))
            hold("`eig`: values", distances[scipy.optimize.linear_sum_assignment(distances)][None], a[at])

    form, basis, *values, _, _ = sound(run("gees V N", [spoiled(a)], square, square, *parts, ("i4",), ("i4",)))
    hold("Schur: residual", wide(basis) @ wide(form) @ adjoint(wide(basis)) - a, a)
    hold_orthonormal("Schur", basis)
    hold_values(joined(values))
    diagonal, below, above = (np.diagonal(form, offset, -2, -1) for offset in (0, -1, 1))
    assert not np.tril(form, -2 if is_real else -1).any() and not np.logical_and(below[:, 1:], below[:, :-1]).any()
    assert (diagonal == values[0]).all() and (diagonal[:, 1:] == diagonal[:, :-1])[below != 0].all()
    assert not is_real or (np.sign(below) == -np.sign(above))[below != 0].all()

    vectors = (np.result_type(dtype, "c8"), n, n)
    found = run("geev V V", [spoiled(a)], *parts, vectors, vectors, ("i4",))
    assert np.isnan(found[0][-2:]).all()
    *values, left, right, _ = sound(found)
    values = joined(values)
    hold_values(values)
    hold("`eig`: residual", (wide(a) @ wide(right) - wide(right) * values[:, None]) / np.sqrt(n), a)
    hold("`eig`: residual", (adjoint(wide(a)) @ wide(left) - wide(left) * values[:, None].conj()) / np.sqrt(n), a)
    for x in (left, right):
        assert_close([np.linalg.norm(x, axis=-2)], [np.ones(values.shape, real(dtype))], "the vectors' lengths")
        assert (x.imag == 0).any(-2).all()
        if is_real:
            is_first = values.imag[:, :-1] > 0
            assert (values[:, 1:] == values[:, :-1].conj())[is_first].all() and not x.mT[values.imag == 0].imag.any()
            assert (x.mT[:, 1:] == x.mT[:, :-1].conj())[is_first].all()


def check_defective():
    """Matrices of rank 1 and small whole numbers often have a repeated eigenvalue, which rounding splits either way."""
    a = np.round(normal("f4", 2000, 4, 1)) @ np.round(normal("f4", 2000, 1, 4))
    form, basis, *_, info = run("gees V N", [a], *[("f4", 4, 4)] * 2, *[("f4", 4)] * 2, ("i4",), ("i4",))
    assert not info.any()
    hold("Schur: residual", wide(basis) @ wide(form) @ adjoint(wide(basis)) - a, a)

    # A sparse matrix has the eigenvalue 0 many times over, beside complex ones.
    a = normal("f4", 1000, 12, 12) * (rng.random((1000, 12, 12)) < 1 / 8)
    real_parts, imaginary, _, right, _ = run("geev N V", [a], *[("f4", 12)] * 2, *[("c8", 12, 12)] * 2, ("i4",))
    residuals = wide(a) @ wide(right) - wide(right) * (real_parts + 1j * imaginary)[:, None]
    hold("`eig`: residual", residuals / np.sqrt(12), a)


def check_balancing():
    """A shuffled triangle keeps its eigenvalues exactly, and those of a matrix in very different units stay accurate."""
    triangle, units = (
        np.tril(normal("f4", 5, 5), -1) + np.diag(np.float32([2, 2, 2, -1e20, 3])),
        np.logspace(-12, 12, 5),
    )
    dense, order = normal("f4", 5, 5), rng.permutation(5)
    a = np.stack([triangle[order][:, order], dense * units[:, None] / units]).astype("f4")
    real_parts, imaginary, _, right, _ = run("geev N V", [a], *[("f4", 5)] * 2, *[("c8", 5, 5)] * 2, ("i4",))
    values = real_parts + 1j * imaginary
    np.testing.assert_array_equal(np.sort(values[0]), np.sort(np.diag(triangle)))
    assert_close([np.sort(values[1])], [np.sort(np.linalg.eigvals(dense))], "values in different units")
    vectors = right[1] / units[:, None]
    vectors = (vectors / np.linalg.norm(vectors, axis=0)).astype("c8")
    assert_close([dense @ vectors], [vectors * values[1]], "vectors in different units")


def check_elimination(dtype, n):
    a = np.concatenate([normal(dtype, 2, n + 2, n), np.zeros((1, n + 2, n), dtype)])
    factors, pivots, info = lapack("getrf", a)
    assert_close(run("getrf", [a], (dtype, n + 2, n), ("i4", n), ("i4",)), [factors, pivots + 1, info], "LU")

    positive = (adjoint(a) @ a / n + np.eye(n)).astype(dtype)
    positive[-1, -1, -1] = -1
    for lower in (0, 1):
        factor, info = run(f"potrf {'UL'[lower]}", [positive], (dtype, n, n), ("i4",))
        theirs, their_info = lapack("potrf", positive, lower=lower, clean=0)
        assert_close([factor[:-1], info], [theirs[:-1], their_info], "Cholesky's factor")
    (factor,) = run_op("stablehlo.cholesky", "lower = true", [positive], [positive])
    assert_close([factor[:-1]], [np.linalg.cholesky(positive[:-1])], "cholesky")
    assert np.isnan(factor[-1, -1, -1])

    a, b = (normal(dtype, 2, n, n) / n + 2 * np.eye(n)).astype(dtype), normal(dtype, 2, n, 3)
    for letters in ("L L N N", "L U C U", "R L T N", "R U N U", "R U C N"):
        side, triangle, transpose, diagonal = letters.split()
        is_read = np.tri(n, k=-(diagonal == "U"), dtype=bool)
        is_read = is_read if triangle == "L" else is_read.T
        meant = np.where(is_read, a, np.eye(n, dtype=dtype))
        meant = {"N": meant, "T": meant.mT, "C": adjoint(meant)}[transpose]
        given, expected = (b, np.linalg.solve(meant, b)) if side == "L" else (b.mT, np.linalg.solve(meant.mT, b).mT)
        inputs = [np.where(is_read, a, np.nan), np.ascontiguousarray(given)]
        assert_close(run(f"trsm {letters}", inputs, (dtype, *given.shape[1:])), [expected], letters)


def check_banded(dtype, n):
    lower, diagonal, upper, b = *normal(dtype, 3, 4, n), normal(dtype, 4, n, 2)
    lower[:, 0] = upper[:, -1] = np.nan
    diagonal[-1, 0] = lower[-1, 1:2] = 0
    bands = zip(lower[:, 1:], diagonal, upper[:, :-1], strict=True)
    a = np.stack([np.diag(below, -1) + np.diag(on) + np.diag(above, 1) for below, on, above in bands])
    *_, x, info = run("gtsv", [lower, diagonal, upper, b], *[(dtype, n)] * 3, (dtype, n, 2), ("i4",))
    (perturbed,) = run("lagts", [lower, diagonal, upper, b], (dtype, n, 2))
    assert info.tolist() == [0, 0, 0, 1] and np.isfinite(perturbed).all()
    for found in (x[:-1], perturbed[:-1]):
        hold("Tridiagonal solve: residual", wide(a[:-1]) @ wide(found) - b[:-1], a[:-1], norm(a[:-1]) * norm(found))


def check_sparse(dtype, n):
    dense = (normal("f4", n + 2, n) * 9).astype(dtype) * (rng.random((n + 2, n)) < 0.4)
    dense[0], dense[1, 0], dense[-1] = 0, 1, 0
    matrix = scipy.sparse.csr_array(dense)
    # JAX pads a matrix with entries that lie after the last row, or outside the columns.
    entries, columns = np.append(matrix.data, [5, 5]).astype(dtype), np.append(matrix.indices, [n, 0])
    starts = np.append(matrix.indptr[:-1], matrix.nnz + 1)
    for index, x in [("i4", (normal("f4", n) * 9).astype(dtype)), ("i8", (normal("f4", n, 3) * 9).astype(dtype))]:
        found = run("csrmm", [entries, starts.astype(index), columns.astype(index), x], (dtype, n + 2, *x.shape[1:]))
        assert_close(found, [dense @ x], "a sparse product")


def check_single(dtype, n):
    """A consumer compiles one matrix in other ways than a batch."""
    a, square, values = normal(dtype, n, n), (dtype, n, n), (real(dtype), n)
    hermitian = a + adjoint(a)
    vectors, found, _ = run("syevd V L", [hermitian], square, values, ("i4",))
    hold("`eigh`: residual", wide(hermitian) @ wide(vectors) - wide(vectors) * found, hermitian)
    _, found, u, vh, _ = run("gesdd S", [a], square, values, square, square, ("i4",))
    hold("SVD: residual", wide(u) * found @ wide(vh) - a, a)
    parts, vectors = [(dtype, n)] * (1 + (a.dtype.kind == "f")), (np.result_type(dtype, "c8"), n, n)
    *found, _, right, _ = run("geev N V", [a], *parts, vectors, vectors, ("i4",))
    found = found[0] + 1j * sum(found[1:])
    hold("`eig`: residual", (wide(a) @ wide(right) - wide(right) * found) / np.sqrt(n), a)
    assert_close([np.linalg.norm(right, axis=0)], [np.ones(n, real(dtype))], "the vectors' lengths")


def check_empty():
    a, c = np.empty((2, 3, 0), "f4"), normal("f4", 2, 3, 2)
    assert_close(run("ormqr L N", [a, a[:, 0], c], ("f4", 3, 2)), [c], "no reflectors")
    assert not run("gesdd S", [a], ("f4", 3, 0), ("f4", 0), ("f4", 3, 0), ("f4", 0, 0), ("i4",))[-1].any()
    assert run("syevd V L", [np.empty((0, 3, 3), "f4")], ("f4", 3, 3), ("f4", 3), ("i4",))[1].shape == (0, 3)


def check_all(dtype, order):
    fewer = order * 2 // 3 + 1
    for m, n, mode in [(order, order, "S"), (order, fewer, "A"), (fewer, order, "S"), (fewer, order, "N")]:
        check_svd(dtype, m, n, mode)
    for m, n in [(order, fewer), (fewer, order)]:
        check_qr(dtype, m, n)
    for check in (check_reflectors, check_eigh, check_reductions, check_general, check_elimination, check_banded):
        check(dtype, order)
    check_sparse(dtype, order)


def print_errors():
    dtypes = list(worst["QR: residual"])
    print("| Error |", " | ".join(dtypes), "|")
    for kind, errors in sorted(worst.items()):
        print(f"| {kind} |", " | ".join(f"{errors[dtype]:.1f}" for dtype in dtypes), "|")


if __name__ == "__main__":
    check_empty()
    check_defective()
    check_balancing()
    check_single("f4", 6)
    # What rounding leaves of a large matrix of ones shrinks with each step, until its squares vanish.
    check_svd("f4", 128, 86, "N")
    check_sparse("i4", 5)
    problems = itertools.product(["f4", "f8", "c8", "c16"], ORDERS) if ORDERS else [("f4", 7), ("c16", 4)]
    for dtype, order in problems:
        check_all(dtype, order)
    print_errors()
