//! What the author of another library sees.

use tracelo::prelude::*;
use tracelo::{ErrorKind, extend};

use crate::support::says;

#[track_caller]
fn columns(x: &Array) -> Vec<Array> {
    let cut = || match *x.shape() {
        [_, count] => Ok((0..count).map(|at| x.get((.., at..at + 1))).collect()),
        _ => Err(extend::error(ErrorKind::Type, "only a matrix has columns")),
    };
    extend::lift_or(cut, |poisoned| vec![poisoned.clone()])
}

#[test]
fn a_library_fails_at_its_callers_line_traced_or_not() {
    assert_eq!(columns(&eye(2, DType::I32))[1].to_vec::<i32>().unwrap(), [0, 1]);
    let (first, line) = (|x: Array| columns(&x).remove(0), line!());
    for outcome in [first(arange(0..3)).check().cloned(), jit(first).call(arange(0..3))] {
        let error = says(outcome, &["only a matrix"]);
        assert_eq!((error.kind(), error.location().unwrap().1), (ErrorKind::Type, line));
    }
    says(columns(&arange(0..3).reshape(2))[0].check(), &["reshape"]);
}

#[test]
fn promotion_works_outside_a_lift_too() {
    let [x, y] = extend::align("f", [arange(0..2), ones((), DType::BF16)], extend::inexact);
    assert_eq!((x.dtype(), y.shape()), (DType::BF16, &[2][..]));
    let halved = extend::in_wide_floats(&x, |x| Ok((x / 2, x.argmax(0)))).unwrap();
    assert_eq!((halved.0.dtype(), halved.1.dtype()), (DType::BF16, DType::I32));
    let [x, _] = extend::promote("f", [x, ones((), DType::F8E5M2)], extend::inexact);
    says(x.check(), &["f: bf16 and f8E5M2 have no common type"]);
}

#[test]
fn a_shape_that_the_library_cannot_address_is_refused_at_the_users_line() {
    let (bits, line) = (random::bits(&random::key(0), [1i64 << 40; 2], DType::U32), line!());
    assert_eq!(says(bits.check(), &["too large to address"]).location().unwrap().1, line);
}
