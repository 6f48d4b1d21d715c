//! The search for the first NaN.

use tracelo::CompileOptions;
use tracelo::prelude::*;

use super::assert_error;
use crate::support::{says, succeed};

fn searched(x: f32, f: impl Fn(&Array) -> Array) -> tracelo::Result<Array> {
    let mut options = CompileOptions::default();
    options.debug_nans = true;
    jit(|x: Array| f(&x)).with_options(options).call(full(2, x, DType::F32))
}

#[test]
fn the_line_that_made_the_nan_is_named() {
    let (root, line) = (|x: &Array| x.sqrt(), line!());
    let falling = |x: &Array| {
        scan_steps(x.clone(), 5, |x| (&x - 1, cond(x.sum(0).lt(9), || root(&x), || x.clone()))).1.tanh()
    };
    assert_error(searched(2.0, falling).unwrap_err(), line, &["stablehlo.sqrt gave the first NaN"]);
    assert_eq!(searched(7.0, falling).unwrap().shape(), [5, 2]);
    let mesh = Mesh::new(&Client::cpu(2).devices(), 2, &["x"]).unwrap();
    assert_error(
        searched(0.5, |x| shard_map(root, &mesh, spec!["x"], spec!["x"])(&(x - arange(0..2)))).unwrap_err(),
        line,
        &["sqrt"],
    );
    says(searched(f32::NAN, Array::sin), &["input 0 holds a NaN"]);
}

#[test]
fn a_nan_that_is_discarded_is_not_blamed() {
    let safe = |x: &Array| where_(x.gt(0), x.log(), 1);
    assert!(searched(-1.0, safe).is_ok());
    assert_error(searched(-1.0, |x| (safe(x) - 2).sqrt()).unwrap_err(), line!(), &["sqrt"]);
    assert_error(searched(-1.0, |x| where_(x.gt(0), x.log(), x.sqrt())).unwrap_err(), line!(), &["sqrt"]);
    assert_error(searched(1.0, |x| np::var(&safe(x), 0, 2)).unwrap_err(), line!(), &["first NaN"]);
}

#[test]
fn a_nan_of_the_backward_pass_names_the_forward_line() {
    let (length, line) = (|x: &Array| x.square().sum(..).sqrt(), line!());
    assert_error(searched(0.0, grad(|x: &Array| length(x) * 2)).unwrap_err(), line, &["first NaN"]);
}

#[test]
fn effects_happen_once() {
    let calls = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counted = |x: &Array| {
        let calls = calls.clone();
        let count =
            move |x: &Array| Ok((calls.fetch_add(1, std::sync::atomic::Ordering::SeqCst), x.clone()).1);
        Callback::new(count).ordered().io(x, x).log()
    };
    says(searched(-1.0, counted), &["stablehlo.log"]);
    assert_eq!(calls.load(std::sync::atomic::Ordering::SeqCst), 1);
}

#[test]
fn the_environment_turns_it_on_outside_jit_too() {
    if std::env::var_os("TRACELO_DEBUG_NANS").is_none() {
        assert!(Array::from(-1f32).log().item::<f32>().unwrap().is_nan());
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        return succeed(
            again.args(["--exact", std::thread::current().name().unwrap()]).env("TRACELO_DEBUG_NANS", "1"),
        );
    }
    let (found, line) = (Array::from(-1f32).log(), line!());
    assert_error(found.exp().check().unwrap_err(), line, &["stablehlo.log gave the first NaN"]);
}
