//! Whatever arrays a function is given, it gives a result or an error about the caller's line, and never panics.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rayon::prelude::*;
use tracelo::image::Method;
use tracelo::np::{Border, Indexing, Outside, Overlap, Side};
use tracelo::prelude::*;

type Function = fn(&Array, &Array) -> Vec<Array>;

macro_rules! functions {
    (|$x:ident, $y:ident| $($call:expr;)*) => {
        #[allow(unused_variables)]
        const FUNCTIONS: &[(&str, Function)] = &[$((stringify!($call), |$x, $y| Tree::leaves(&$call))),*];
    };
}

fn key() -> Array {
    random::key(0)
}

functions! { |x, y|
    np::searchsorted(x, y, Side::Left);
    np::digitize(x, y, true);
    np::lexsort([x, y], -1);
    np::isin(x, y);
    np::argsort_descending(x, 0);
    np::partition(x, -1, 0);
    np::argpartition(x, 0, 1);
    np::unique_all(x, 2);
    np::nonzero(x, 2);
    np::argwhere(x, None);
    np::unique(x, None);
    np::bincount(x, Some(y), None);
    np::histogram(x, 0, None);
    np::histogram(x, usize::MAX, None);
    np::histogram_between(x, y, None);
    np::unique(x, usize::MAX);
    np::quantile(x, y, ..);
    np::nanmedian(x, -1);
    np::average(x, 0, y);
    np::cov(x, 9);
    np::corrcoef(x);
    np::nanmax(x, ..);
    np::nanvar(x, 0, usize::MAX);
    np::masked(x, y).max(0, 1);
    np::masked(x, y).all(..);
    np::interp(x, y, y);
    np::interp_with(y, x, y, Outside::Periodic(1.0));
    np::diff(x, usize::MAX, 0);
    np::gradient(x, y, 0);
    np::trapezoid(x, y, -1);
    np::correlate(x, y, Overlap::Same);
    np::polyval(x, y);
    np::polyfit(x, y, 1, Some(y));
    np::isclose(x, y, 0.1, 0.1);
    np::array_equal(x, y);
    np::nan_to_num(x, 0.0);
    np::hypot(x, y);
    np::sinc(x);
    np::angle(x);
    np::trunc(x);
    np::copysign(x, y);
    np::exp2(x);
    np::select([(x, y)], x);
    np::linspace(x, y, usize::MAX, true);
    np::diag(x, i32::MIN);
    np::trace(x, i32::MAX, [0, 1]);
    np::meshgrid([x, y], Indexing::Xy);
    np::unravel_index(x, [2, 0]);
    np::unravel_index(x, ());
    np::pad(x, &[(3, 1)], Border::Reflect);
    np::pad(x, &[(usize::MAX, 1)], Border::Wrap);
    np::repeat(x, y, 0, None);
    np::unstack(x, 1);
    np::dot(x, y);
    np::vdot(x, y);
    np::kron(x, y);
    np::cross(x, y, -1);
    x.get(y);
    x.at(y).get_or(0);
    x.at(y).add(y);
    fft::fftshift(x, ..);
    fft::Transform::new().lengths(3).irfft(x, -1);
    fft::Transform::new().rfft(x, [1, 0]);
    fft::fftfreq(0, 0.0, DType::F32);
    lax::associative_scan(|a: &(Array, Array), b| (&a.0 + &b.1, a.1.clone()), &(x.clone(), y.clone()), -1, true);
    lax::cumlogsumexp(x, 0, false);
    lax::map(|(a, b): &(Array, Array)| a * b, &(x.clone(), y.clone()), 2);
    Scan::new().reverse().unroll(2).run(y.clone(), x, |c, x| (c, x));
    x.conv_transpose(y, &Conv::new().strides(2));
    lax::dynamic_slice_in_dim(x, y, 1, 0);
    lax::segment_max(x, y, 2);
    lax::ragged_dot(x, y, &Array::from([1, 1]));
    linalg::block_diag([x, y]);
    linalg::sqrtm(x);
    linalg::vector_norm(x, 3, ..);
    linalg::matrix_norm(x, linalg::MatrixNorm::MinusOne);
    linalg::gmres(|v: &Array| v * y, x, 2, Default::default());
    ode::odeint(|v: &Array, _| v * y, x, y, Default::default());
    optim::minimize(|v: &Array| (v * y).sum(..), x, Default::default());
    special::ndtri(x);
    stats::binom::logpmf(x, y, 0.5);
    stats::dirichlet::logpdf(x, y);
    stats::multivariate_normal::logpdf(x, x, y);
    image::resize(x, [2, 0], Method::Cubic, true);
    image::resize(x, 3, Method::Linear, true);
    image::map_coordinates(x, [y], Method::Linear, Border::Wrap);
    random::gamma(x, y, 2, DType::BF16);
    random::beta(&key(), x, y, 2, DType::I32);
    random::dirichlet(&key(), x, 2, DType::F32);
    random::poisson(&key(), x, 2);
    random::binomial(&key(), x, y, 2, DType::F32);
    random::choice(&key(), x, 1, false, Some(y));
    random::multivariate_normal(&key(), x, y, 2);
    random::randint_between(&key(), 2, x, y);
    nn::glu(x, 0);
    nn::softmax_where(x, y, -1);
    nn::standardize(x, 0, 0.1);
    nn::loss::cosine_similarity(x, y);
    nn::loss::smooth_labels(x, 0.1);
    nn::Attention::new().bias(y).window(1, 1).apply(x, y, y);
    nn::Rotary::new(2, 9.0).apply(x, y);
    nn::Linear::from_weights(x.clone(), y.clone()).apply(y);
    nn::Embedding::from_weights(x.clone()).apply(y);
    nn::Convolution::from_weights(x.clone(), y.clone(), Conv::new()).apply(y);
    nn::GroupNorm::new(2, 0).apply(x);
    nn::GroupNorm::new(2, 2).apply(x);
    nn::BatchNorm::new(2).0.train(x, &nn::BatchNorm::new(2).1);
    nn::GroupedQueryAttention::from_projections([x, x, y, y].map(|it| nn::Linear::from_weights(it.clone(), None)), 0).apply(y, nn::Attention::new());
    [optim::muon(0.1, 0.1), optim::lbfgs(0).accumulated(0), optim::scale_by_muon(0.9, 1)].map(|it| it.descend(|p: &Array| (p * y).sum(..), x, it.init(x)));
    tree::ravel(&(x.clone(), y.clone())).1(y);
    tree::hessian(|(a, b): &(Array, Array)| a * b)(&(x.clone(), y.clone())).matrix();
    tree::stack(&[x.clone(), y.clone()]);
    linearize(Array::sin, x).1(y);
    linear_transpose(|v: &Array| v.sum(..), x)(y);
    Vmap::new().axis_name("i").of(|v: &Array| sharding::all_to_all(v, "i", 0, 0))(x);
}

#[test]
fn no_function_panics() {
    use DType::*;
    let types: [(&[usize], DType); 12] = [
        (&[], F32),
        (&[], I32),
        (&[0], F32),
        (&[2], Bool),
        (&[2], U8),
        (&[2], BF16),
        (&[3], F64),
        (&[2, 0], I32),
        (&[2, 2], F32),
        (&[2, 2], C64),
        (&[2, 2, 2], F32),
        (&[0, 2, 0], F32),
    ];
    let poisoned = ones(2, F32).reshape(3);
    let arrays: Vec<Array> =
        types.iter().map(|&(shape, dtype)| ones(shape, dtype)).chain([poisoned]).collect();
    let fault = |(text, function): &(&str, Function)| {
        let pairs = arrays.iter().flat_map(|x| arrays.iter().map(move |y| (x, y)));
        pairs.into_iter().find_map(|(x, y)| {
            let fault = match catch_unwind(AssertUnwindSafe(|| eval_shape(|()| function(x, y), &()))) {
                Err(_) => "a panic".into(),
                Ok(Err(error)) if error.location().is_none_or(|place| place.0 != file!()) => {
                    error.to_string()
                }
                Ok(_) => return None,
            };
            Some(format!("{text} on {x:?} and {y:?}: {fault}"))
        })
    };
    let faults: Vec<String> = FUNCTIONS.par_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
