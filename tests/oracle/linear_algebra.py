"""Every call of LAPACK that JAX makes on a CPU gives JAX's values, and `tracelo grad` gives its derivatives.

Orders and batches are chosen to reach generated code, in lanes and not, and each level of the routines' blocking.
Vectors that are unique only up to phase are multiplied out.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from command import assert_same, run_tracelo, tracelo
from jax import lax
from jax.experimental import sparse
from xla import run_xla

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
linalg = lax.linalg


def normal(dtype, *shape):
    parts = rng.standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def adjoint(a):
    return a.mT.conj()


def positive(a):
    return a @ adjoint(a) / a.shape[-1] + jnp.eye(a.shape[-2], dtype=a.dtype)


def weighted(u, weights, vh):
    return u * weights[..., None, :].astype(u.dtype) @ vh


def solves(a, b):
    p = positive(a)
    results = [jnp.linalg.cholesky(p), jnp.linalg.solve(jnp.roll(p, 1, -2), b), *jnp.linalg.slogdet(p[..., ::-1, :])]
    for left, lower, transpose, conjugate in [(1, 1, 0, 0), (1, 0, 1, 1), (0, 1, 1, 0), (0, 0, 0, 0)]:
        flags = dict(left_side=bool(left), lower=bool(lower), transpose_a=bool(transpose), conjugate_a=bool(conjugate))
        results.append(linalg.triangular_solve(p, b if left else b.mT, unit_diagonal=not left and not lower, **flags))
    return results


def factors(a):
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    # The other way round, a tall matrix would give repeated eigenvalues, at which the vectors have no derivative.
    values, vectors = jnp.linalg.eigh(positive(a if a.shape[-2] <= a.shape[-1] else a.mT))
    return [
        *linalg.lu(a),
        *jnp.linalg.qr(a),
        *jnp.linalg.qr(a, "complete"),
        s,
        weighted(u, jnp.sqrt(s), vh),
        jnp.linalg.svdvals(2 * a),
        values,
        weighted(vectors, jnp.log(values), adjoint(vectors)),
        jnp.linalg.eigvalsh(-positive(a)),
    ]


def rarer(a, b):
    packed, taus = jnp.linalg.qr(a, "raw")
    results = [*linalg.qr(b, pivoting=True), *linalg.hessenberg(a)]
    for left, transpose in [(True, False), (True, True), (False, False), (False, True)]:
        results.append(linalg.ormqr(packed.mT, taus, b if left else b.mT, left=left, transpose=transpose))
    for lower in (True, False):
        # Each step magnifies the rounding of those before, so only the first steps and the eigenvalues are compared.
        form, diagonal, beside, taus = linalg.tridiagonal(a + adjoint(a), lower=lower)
        results += [x[..., :4] if lower else x[..., -4:] for x in (form, diagonal, beside, taus)]
        band = jnp.vectorize(lambda d, e: jnp.diag(d) + jnp.diag(2 * e, -1), signature="(n),(m)->(n,n)")
        results.append(jnp.linalg.eigvalsh(band(diagonal, beside)))
    u, _, vh = linalg.svd(b, algorithm=linalg.SvdAlgorithm.QR)
    form, basis = linalg.schur(a)
    values, left, right = linalg.eig(a)
    results += [u @ adjoint(u), vh @ adjoint(vh), basis @ form @ adjoint(basis), jnp.tril(form, -2)]
    results += [jnp.sort(values.real), jnp.sort(jnp.linalg.eigvals(2 * a).imag), jnp.linalg.norm(right, axis=-2)]
    results += [1 + a @ right - right * values[..., None, :], 1 + adjoint(left) @ a - values[..., None] * adjoint(left)]
    return results + [tridiagonal(a, b), tridiagonal(a, b, perturb_singular=True)]


def tridiagonal(a, b, **options):
    # Where the diagonal is the smaller, rows are swapped.
    diagonal = a[..., 1, :] / 4 + 2 * (jnp.arange(a.shape[-1]) % 4 > 0)
    return linalg.tridiagonal_solve(a[..., 0, :] / 4 + 1, diagonal, a[..., 2, :] / 4, b, **options)


def check(name, function, *inputs, engines=("jit",)):
    lowered = jax.jit(function, keep_unused=True).lower(*inputs)
    text = lowered.as_text().encode()
    if inputs[0].ndim == 3 and inputs[0].size > 2000:
        # jaxlib shares a large batch between its threads, and deadlocks if two such calls run at once.
        single = jax.jit(function)
        rows = [jax.tree.leaves(single(*(x[row : row + 1] for x in inputs))) for row in range(len(inputs[0]))]
        expected = [np.concatenate(parts) for parts in zip(*rows, strict=True)]
    else:
        expected = jax.tree.leaves(lowered.compile()(*inputs))
    for engine in engines:
        assert_same(run_tracelo(text, inputs, engine), expected, f"{name} on {engine}")


def check_gradient(name, function, *inputs):
    def floats(*inputs):
        return [x for x in jax.tree.leaves(function(*inputs)) if x.dtype.kind in "fc"]

    cotangents = [normal(x.dtype, *x.shape) for x in jax.eval_shape(floats, *inputs)]
    expected = jax.jit(lambda: jax.vjp(floats, *inputs)[1](cotangents))()
    module = tracelo("grad", "-", text=jax.jit(floats, keep_unused=True).lower(*inputs).as_text().encode())
    for ours, theirs in zip(run_tracelo(module, [*inputs, *cotangents]), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9 * np.abs(theirs).max(), err_msg=name)
    return module, [*inputs, *cotangents], expected


for dtype, batch, order in [("f4", 19, 5), ("f8", 8, 11), ("c8", 5, 3), ("f4", 1, 4), ("f8", 2, 1), ("c16", 1, 40)]:
    check(
        f"solves of {batch} {dtype}[{order}]",
        solves,
        normal(dtype, batch, order, order),
        normal(dtype, batch, order, 3),
    )
check("large solves", solves, normal("f4", 150, 150), normal("f4", 150, 70))

for dtype, *shape in [
    ("f4", 19, 3, 3),
    ("f8", 9, 7, 7),
    ("f8", 9, 6, 4),
    ("f4", 8, 3, 7),
    ("f4", 2, 2),
    ("f8", 70, 90),
    ("c8", 50, 20),
]:
    check(f"factors of {dtype}{shape}", factors, normal(dtype, *shape))

for dtype, *shape in [("f4", 2, 5), ("c8", 4), ("f8", 40), ("c16", 2, 9)]:
    inputs = normal(dtype, *shape, shape[-1]), normal(dtype, *shape, 3)
    check(f"rarer routines on {dtype}{shape}", rarer, *inputs, engines=("jit", "interpreter"))


def hard(a):
    u, s, vh = jnp.linalg.svd(a)
    values, vectors = jnp.linalg.eigh(a)
    form, basis = linalg.schur(a)
    size = jnp.abs(a).max((-2, -1), keepdims=True) + 1e-300
    results = [weighted(u, s, vh), weighted(vectors, values, vectors.mT), basis @ form @ basis.mT]
    results += [jnp.linalg.svdvals(-a)[:, None], jnp.linalg.eigvalsh(-a)[:, None], jnp.matmul(*jnp.linalg.qr(a))]
    return [x / size for x in results] + [q @ q.mT for q in (u, vh, vectors, basis)]


for order in (6, 45):
    ones, beside, random = np.ones((order, order)), np.eye(order, k=1), normal("f8", order, order)
    glued = np.diag(abs(np.arange(order) % 21 - 10.0)) + beside + beside.T
    graded, cycle = random * np.logspace(0, -30, order), np.roll(np.eye(order), 1, 0)
    matrices = [0 * ones, ones, np.eye(order), beside, glued, graded, cycle, random * 1e-280, random * 1e280]
    check(f"hard matrices of order {order}", hard, np.stack(matrices))


def failures(a, b):
    """Which problems have a result that is not finite."""
    results = [
        jnp.linalg.cholesky(a),
        jnp.linalg.solve(a, b),
        jnp.linalg.qr(a)[1],
        jnp.linalg.slogdet(a)[1][:, None, None],
    ]
    results += [
        jnp.linalg.eigh(a)[1],
        jnp.linalg.eigvals(a)[..., None],
        linalg.tridiagonal_solve(a[:, 1], a[:, 0], a[:, 2], b),
    ]
    return [jnp.isfinite(x).all((-2, -1)) for x in results], jnp.isnan(jnp.linalg.svd(jnp.nan_to_num(a, nan=np.nan))[1])


for order in (4, 40):
    good = np.eye(order, dtype="f4") + 0.5
    matrices = np.stack([good, -good, 0 * good, good * np.nan, good * np.inf, good])
    check(f"failures of order {order}", failures, matrices, normal("f4", 6, order, 1), engines=("jit", "interpreter"))


def spectrum(a):
    values, vectors = linalg.eig(a, compute_left_eigenvectors=False, enable_eigvec_derivs=True)
    return jnp.exp(jnp.linalg.eigvals(a / 2)).sum(-1), weighted(vectors, values, adjoint(vectors))


for dtype in ("f8", "c16"):
    check_gradient("solves", solves, normal(dtype, 2, 4, 4), normal(dtype, 2, 4, 3))
    check_gradient("eig", spectrum, normal(dtype, 4, 4))
    check_gradient("tridiagonal", tridiagonal, normal(dtype, 2, 6, 6), normal(dtype, 2, 6, 2))
    for shape in [(2, 4, 4), (5, 3), (3, 5)]:
        check_gradient(f"factors of {shape}", factors, normal(dtype, *shape))
# XLA runs the composites and the calls as Tracelo writes them.
module, inputs, expected = check_gradient("a batch", factors, normal("f8", 3, 5, 4))
for form, has_calls in [(module, False), (tracelo("dump", "-", "--lapack", text=module), True)]:
    assert (b"@lapack_" in form) == has_calls
    np.testing.assert_allclose(run_xla(form.decode(), inputs)[0], expected[0], rtol=1e-8)
check_gradient("pivoted QR", lambda a: linalg.qr(a, pivoting=True, full_matrices=False), normal("f8", 5, 4))
check_gradient("QR of a triangle", jnp.linalg.qr, np.triu(normal("f8", 4, 4)))

dense = normal("f8", 300, 9) * (rng.random((300, 9)) < 0.3)
matrix = sparse.BCSR.fromdense(dense)


def product(data, x):
    return sparse.BCSR((data, matrix.indices, matrix.indptr), shape=matrix.shape) @ x


for x in [normal("f8", 9), normal("f8", 9, 5)]:
    text, cotangent = jax.jit(product).lower(matrix.data, x).as_text().encode(), normal("f8", 300, *x.shape[1:])
    assert b"cpu_csr_sparse_dense_ffi" in text
    assert_same(run_tracelo(text, [matrix.data, x]), [dense @ x], "a sparse product")
    expected = [(cotangent.reshape(300, -1) @ x.reshape(9, -1).T)[dense != 0], dense.T @ cotangent]
    assert_same(run_tracelo(tracelo("grad", "-", text=text), [matrix.data, x, cotangent]), expected, "its gradient")


def stiff_matrices(dtype, spread):
    """Triangles with one huge eigenvalue, and a matrix whose rows and columns are in very different units."""
    for huge in (spread**0.4, spread):
        yield np.array([[-huge, 1, 1], [0, -1, 2], [0, 0, -4]], dtype)
        yield np.array([[-1, 2, 1, 3], [-2, -1, 1, 1], [0, 0, huge, 1], [0, 0, 0, 5]], dtype)
    units = np.array([spread**-0.45, 1, spread**0.45])
    yield (np.array([[4, 1, 2], [1, -3, 1], [2, 1, 9]]) * units[:, None] / units).astype(dtype)


def in_order(values, left, right):
    order = np.argsort(values.real + values.imag / 8)
    return [values[order], abs(left[:, order]), abs(right[:, order])]


for dtype, spread in [("f4", 1e30), ("c8", 1e30), ("f8", 1e130)]:
    for a in stiff_matrices(dtype, spread):
        values, *vectors = in_order(*run_tracelo(jax.jit(linalg.eig).lower(a).as_text().encode(), [a]))
        their_values, *their_vectors = in_order(*scipy.linalg.eig(a.astype("c16"), left=True))
        np.testing.assert_allclose(values, their_values, rtol=1e-5, err_msg=str(a))
        np.testing.assert_allclose(vectors, their_vectors, atol=1e-5, err_msg=str(a))

# A call whose layouts are not LAPACK's own hands it other matrices.
a = normal("f4", 2, 3, 5)
for operand, result in [
    ("1, 2, 0", "1, 2, 0"),
    ("2, 1, 0", "2, 1, 0"),
    ("0, 1, 2", "1, 2, 0"),
    ("1, 2, 0", "2, 0, 1"),
    ("", ""),
]:
    layouts = (
        f", operand_layouts = [dense<[{operand}]> : tensor<3xindex>], "
        f"result_layouts = [dense<[{result}]> : tensor<3xindex>, dense<[0, 1]> : tensor<2xindex>]"
    )
    text = f"""func.func @main(%a: tensor<2x3x5xf32>) -> (tensor<2x3x5xf32>, tensor<2x3xf32>) {{
      %r:2 = stablehlo.custom_call @lapack_sgeqrf_ffi(%a) {{mhlo.backend_config = {{}}{layouts if operand else ""}}}
        : (tensor<2x3x5xf32>) -> (tensor<2x3x5xf32>, tensor<2x3xf32>)
      return %r#0, %r#1 : tensor<2x3x5xf32>, tensor<2x3xf32>
    }}"""
    assert_same(run_tracelo(text.encode(), [a]), run_xla(text, [a]), f"layouts {operand} and {result}")
