//! Factorizations: what is generated code, and what holds of results at any size and on any number of threads.

use tracelo::prelude::*;
use tracelo::{Engine, Stage};

use super::{Seeded, agrees, options};

fn dominant(a: &Array) -> Array {
    let order = a.shape()[a.ndim() - 1];
    a.matmul(&a.swapaxes(-1, -2)) / order as f64 + eye(order, a.dtype())
}

fn everything(x: Vec<Array>) -> Vec<Array> {
    let (a, b) = (dominant(&x[0]), &x[1]);
    let ((q, r), (values, vectors), (u, s, vh)) =
        (linalg::qr(&a), linalg::eigh(&a), linalg::svd(&a.flip(-1)));
    let root = (&vectors * values.sqrt().expand_dims(-2)).matmul(&vectors.swapaxes(-1, -2));
    vec![linalg::cholesky(&a), linalg::solve(&a.flip(-2), b), q, r, root, u.matmul(&vh), s]
}

#[test]
fn generated_code_agrees_with_the_routines() {
    let mut seeded = Seeded(7);
    for (batch, order, columns) in [(1, 3, 2), (1, 7, 9), (3, 2, 1), (16, 4, 4), (37, 6, 1), (9, 17, 5)] {
        let inputs = [order, columns].map(|width| seeded.array(&[batch, order, width]).astype(DType::F64));
        agrees(&format!("{batch} of order {order}"), inputs.into(), everything);
    }
}

#[test]
fn threads_change_no_bit_of_a_large_factorization() {
    let inputs = vec![Seeded(1).array(&[200, 200]), Seeded(2).array(&[200, 65])];
    let on = |threads| {
        jit(everything).with_options(options(Engine::Jit, Some(threads))).call(inputs.clone()).unwrap()
    };
    for (alone, shared) in on(1).iter().zip(on(2)) {
        assert_eq!(alone.to_vec::<f32>().unwrap(), shared.to_vec::<f32>().unwrap());
    }
}

/// The interpreter shares the routine, so the solutions are multiplied back.
#[test]
fn few_vectors_solve_every_kind_of_triangle() {
    let mut seeded = Seeded(3);
    for (order, count, (dtype, name, tolerance)) in [
        (33, 1, (DType::F32, "f32", 1e-4)),
        (64, 1, (DType::F64, "f64", 1e-12)),
        (75, 3, (DType::F64, "f64", 1e-12)),
        (47, 4, (DType::F32, "f32", 1e-4)),
        (50, 2, (DType::C128, "complex<f64>", 1e-12)),
        (70, 21, (DType::C64, "complex<f32>", 1e-4)),
    ] {
        let mut random = |shape: &[usize]| match dtype.is_complex() {
            true => seeded.array(shape).complex(seeded.array(shape)).astype(dtype),
            false => seeded.array(shape).astype(dtype),
        };
        let (a, identity) = (random(&[order, order]) / 8.0, eye(order, dtype));
        let (a, b) = (a + &identity * 2.0, random(&[order, count]));
        let (rows, columns) = (
            Array::new([order, 1], (0..order as i32).collect()),
            Array::new([order], (0..order as i32).collect()),
        );
        for (case, how) in
            (0..8).flat_map(|case| ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"].map(|how| (case, how)))
        {
            let [left, lower, unit] = [1, 2, 4].map(|bit| case & bit != 0);
            let b = if left { b.clone() } else { b.swapaxes(0, 1) };
            let (square, sides) = (
                format!("tensor<{order}x{order}x{name}>"),
                format!("tensor<{}x{}x{name}>", b.shape()[0], b.shape()[1]),
            );
            let text = format!(
                "func.func @main(%a: {square}, %b: {sides}) -> {sides} {{
                   %0 = \"stablehlo.triangular_solve\"(%a, %b) {{left_side = {left}, lower = {lower}, unit_diagonal = {unit},
                     transpose_a = #stablehlo<transpose {how}>}} : ({square}, {sides}) -> {sides}
                   return %0 : {sides}
                 }}"
            );
            let is_beside = if lower { rows.gt(&columns) } else { rows.lt(&columns) };
            let triangle = where_(&is_beside, &a, 0.0) + if unit { identity.clone() } else { &a * &identity };
            // What is not part of the triangle must not be read.
            let given = where_(&(&is_beside | (rows.equal(&columns) & Array::from(!unit))), &a, f64::NAN);
            let module = tracelo::Module::parse("solve", text).unwrap();
            let x = jit(|x: Vec<Array>| module.call(&x)).call(vec![given, b.clone()]).unwrap().remove(0);
            let triangle = if how == "NO_TRANSPOSE" { triangle } else { triangle.swapaxes(0, 1) };
            let triangle = if how == "ADJOINT" { triangle.conj() } else { triangle };
            let residual = if left { triangle.matmul(&x) } else { x.matmul(&triangle) } - b;
            let errors = residual.abs().astype(DType::F64).to_vec::<f64>().unwrap();
            assert!(errors.iter().all(|&error| error < tolerance), "case {case}, {how}, of order {order}");
        }
    }
}

/// The reciprocal of 49, times 49, is less than 1.
#[test]
fn a_triangle_of_whole_numbers_has_an_exact_solution() {
    let a = Array::new(
        [40, 40],
        (0..1600).map(|at| if at % 41 == 0 { 49.0 } else { f64::from(at / 40 > at % 40) }).collect(),
    );
    let x = Array::new([40, 1], (0..40).map(f64::from).collect());
    let solve = jit(|(a, b): (Array, Array)| linalg::solve_triangular(&a, &b, true));
    assert_eq!(
        solve.call((a.clone(), a.matmul(&x))).unwrap().to_vec::<f64>().unwrap(),
        x.to_vec::<f64>().unwrap()
    );
}

/// The small diagonals make most rows swap.
#[test]
fn tridiagonal_systems_in_lanes_have_the_solutions_of_single_ones() {
    for (systems, order, width, dtype) in
        [(37, 50, 1, DType::F32), (8, 1, 2, DType::F64), (20, 19, 3, DType::F64)]
    {
        let mut seeded = Seeded(2);
        let [lower, diagonal, upper] =
            [1.0, 0.5, 1.0].map(|scale| (seeded.array(&[systems, order]) * scale).astype(dtype));
        let b = seeded.array(&[systems, order, width]).astype(dtype);
        let solve =
            jit(|x: Vec<Array>| linalg::tridiagonal_solve(&x[0], &x[1], &x[2], &x[3]).astype(DType::F64));
        let operands = vec![lower, diagonal, upper, b];
        let together = solve.call(operands.clone()).unwrap();
        for system in 0..systems as i32 {
            let alone = solve.call(operands.iter().map(|x| x.get(system)).collect::<Vec<_>>()).unwrap();
            assert_eq!(together.get(system).to_vec::<f64>().unwrap(), alone.to_vec::<f64>().unwrap());
        }
    }
}

#[test]
fn elimination_takes_the_largest_pivot_at_every_size() {
    for shape in [[17, 17], [40, 40], [70, 33], [33, 70], [129, 129]] {
        let a = Seeded(5).array(&shape).astype(DType::F64);
        let (p, l, u) = jit(|a: Array| linalg::lu(&a)).call(a.clone()).unwrap();
        let largest = |x: Array| x.abs().max(..).item::<f64>().unwrap();
        assert!(largest(p.matmul(&l).matmul(&u) - a) < 1e-12 && largest(l) == 1.0, "{shape:?}");
    }
}

#[test]
fn small_matrices_need_no_call() {
    let plan = |function: &dyn Fn(&Array) -> Array, shape: &[usize]| {
        jit(|x: Array| function(&x))
            .compile(&zeros(shape, DType::F32))
            .unwrap()
            .executable()
            .dump(Stage::Plan)
            .unwrap()
    };
    let batched = plan(&|a| vmap(|a: &Array| linalg::solve(a, &a.get(0)))(a), &[100, 32, 32]);
    assert!(batched.contains("getrf") && !batched.contains("library"), "{batched}");
    let step = |a: Array| (linalg::cho_solve(&linalg::cholesky(&a), &linalg::inv(&a)), a);
    let filter = plan(&|a| scan_steps(a.clone(), 50, step).1, &[4, 4]);
    assert!(filter.contains("generated inline") && !filter.contains("library"), "{filter}");
}

#[test]
fn empty_and_narrow_matrices_have_factors() {
    let empty = zeros([2, 3, 0], DType::F32);
    let ((q, r), (u, s, vh)) = (linalg::qr_complete(&empty), linalg::svd(&empty));
    for identity in [q, u] {
        assert_eq!(identity.get(1).to_vec::<f32>().unwrap(), eye(3, DType::F32).to_vec::<f32>().unwrap());
    }
    assert_eq!([r.shape(), s.shape(), vh.shape()], [&[2, 3, 0][..], &[2, 0], &[2, 0, 0]]);
    assert_eq!(linalg::pinv(&empty).shape(), [2, 0, 3]);
    assert_eq!(linalg::det(&zeros([0, 0], DType::F32)).item::<f32>().unwrap(), 1.0);
    assert_eq!(
        jit(|a: Array| linalg::inv(&a)).call(zeros([0, 3, 3], DType::F32)).unwrap().shape(),
        [0, 3, 3]
    );
    let values = linalg::eigvalsh(&Array::new([2, 2], vec![2, 1, 1, 2]).astype(DType::BF16));
    assert_eq!(
        (values.dtype(), values.astype(DType::F32).to_vec::<f32>().unwrap()),
        (DType::BF16, vec![1.0, 3.0])
    );
}

#[test]
fn the_incomplete_functions_have_their_slopes_at_large_parameters() {
    for size in [1e4f64, 1e9] {
        let (at, step) = (size + size.sqrt() / 2.0, size.sqrt() / 1e4);
        let functions: [&dyn Fn(&Array) -> Array; 3] =
            [&|a| special::gammainc(a, size), &|x| special::gammaincc(size, x), &|a| {
                special::betainc(a, 3.0 * size, 0.25)
            }];
        for function in functions {
            let value = |at: f64| function(&at.into()).item::<f64>().unwrap();
            let slope = grad(function)(&at.into()).item::<f64>().unwrap();
            assert!(
                (slope * 2.0 * step / (value(at + step) - value(at - step)) - 1.0).abs() < 1e-6,
                "{slope}"
            );
        }
    }
}

/// As `a` goes to 0, `gammaincc(a, x)` is `a E₁(x)`, and `betainc(2, a, x)` is `a (-x - log(1 - x))`.
#[test]
fn the_incomplete_functions_keep_their_digits_at_tiny_parameters() {
    const E1_OF_A_HALF: f64 = 0.559_773_594_776_160_8;
    type Function = fn(&Array) -> Array;
    let functions: [(Function, f64); 2] = [
        (|a| special::gammaincc(a, 0.5), E1_OF_A_HALF),
        (|a| special::betainc(2.0, a, 0.9), 10f64.ln() - 0.9),
    ];
    for (function, slope) in functions {
        let both = jit(|a: Array| stack([function(&a) / &a, grad(function)(&a)], 0));
        for a in [1e-14f64, 1e-30, 1e-300] {
            let found = both.call(a.into()).unwrap().to_vec::<f64>().unwrap();
            assert!(found.iter().all(|it| (it / slope - 1.0).abs() < 1e-12), "{found:?} at {a:e}");
        }
    }
}

/// Where a term of the continued fraction is zero, its value has converged and its derivative has not.
#[test]
fn the_incomplete_gamma_function_has_its_slope_at_a_whole_number() {
    let value = |a: f64| special::gammainc(Array::from(a), 5.0).item::<f64>().unwrap();
    let slope = grad(|a: &Array| special::gammainc(a, 5.0))(&2f64.into()).item::<f64>().unwrap();
    assert!((slope - (value(2.0 + 1e-5) - value(2.0 - 1e-5)) / 2e-5).abs() < 1e-9, "{slope}");
}
