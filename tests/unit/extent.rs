use super::*;
use crate::common::*;

fn at(extent: Extent, value: i64) -> i64 {
    let symbols = [Size::from(value)];
    Size::parse(&extent.to_string(), &mut |_| symbols[0].clone()).unwrap().as_number().unwrap()
}

#[test]
fn formulas_have_the_values_that_numbers_give() {
    let formulas: [fn(Extent) -> Extent; 6] = [
        |n| (n - 3).max(0).min(5) * 2 - n,
        |n| ((n - 1).max(0) - 2).max(0),
        |n| (7 - n) / 3 + (n * n) % 4,
        |n| (n - 4).div_ceil(3).max(2 - n),
        |n| n.div_ceil(3).dilated(3),
        |n| (n * n * 6 + n * 3).quotient(2 * n + 1).unwrap(),
    ];
    let n = Extent::symbol("n", 0..=40).unwrap();
    for (formula, value) in formulas.into_iter().cartesian_product(0..=40) {
        assert_eq!(Some(at(formula(n), value)), formula(value.into()).number(), "{} at {value}", formula(n));
    }
}

#[test]
fn the_parts_of_an_axis_add_up_to_it() {
    let n = Extent::symbol("n", 0..).unwrap();
    assert_eq!(n.min(8) + (n - 8).max(0), n);
    assert_eq!(((n - 1).max(0) - 1).max(0), (n - 2).max(0));
    assert_eq!((n * n + 1).quotient(n), None);
}

#[test]
fn plain_arithmetic_on_a_handle_gives_no_extent() {
    let handle = Extent::symbol("n", 1..).unwrap().stored();
    for wrong in [handle + 1, handle - 1, handle / 2, handle * 2] {
        assert!(traceable(TensorType::new(DType::U8, &[wrong])).is_err());
    }
    assert_eq!(spelled(&format!("é f32[{handle},30]")), "é f32[n,30]");
}
