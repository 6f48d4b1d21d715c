//! Sizes against plain arithmetic, at every value of two small symbols.

use itertools::iproduct;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Size;

const RANGES: [(i64, i64); 2] = [(0, 9), (1, 6)];

fn symbols() -> [Size; 2] {
    [Size::symbol(0, "n", RANGES[0]), Size::symbol(1, "b", RANGES[1])]
}

fn points() -> impl Iterator<Item = [i64; 2]> {
    iproduct!(RANGES[0].0..=RANGES[0].1, RANGES[1].0..=RANGES[1].1).map(Into::into)
}

/// A size, and its value at each point.
fn sizes() -> impl Strategy<Value = (Size, Vec<i64>)> {
    let leaf = prop_oneof![
        (0..2usize).prop_map(|at| (symbols()[at].clone(), points().map(|point| point[at]).collect())),
        (-4..8i64).prop_map(|number| (number.into(), points().map(|_| number).collect::<Vec<_>>())),
    ];
    leaf.prop_recursive(4, 12, 2, |inner| {
        (inner.clone(), inner, 0..7, 1..7i64).prop_map(|((a, x), (b, y), op, divisor)| {
            let (size, plain): (_, &dyn Fn(i64, i64) -> i64) = match op {
                0 => (a + b, &|x, y| x + y),
                1 => (a - b, &|x, y| x - y),
                2 => (a * b, &|x, y| x * y),
                3 => (a.at_least(b), &i64::max),
                4 => (a.at_most(b), &i64::min),
                5 => (a.reaches(b), &|x, y| (x >= y).into()),
                _ => (a.div_floor(divisor), &|x, _| x.div_euclid(divisor)),
            };
            (size, x.into_iter().zip(y).map(|(x, y)| plain(x, y)).collect())
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_size_has_its_values_and_no_false_bound_is_proven((size, values) in sizes()) {
        let formula = size.formula();
        prop_assert_eq!(&points().map(|point| formula.at(&point)).collect::<Vec<_>>(), &values);
        let (least, most) = (*values.iter().min().unwrap(), *values.iter().max().unwrap());
        prop_assert!(size.range().0 <= least && most <= size.range().1);
        prop_assert!(!size.is_at_least(least + 1) && !size.is_at_most(most - 1));
        prop_assert!(values.iter().all(|value| size.content() == 0 || value % size.content() == 0));
    }
}

#[test]
fn the_extents_of_strided_windows_have_one_form_and_are_ordered() {
    let [n, b] = symbols();
    assert_eq!(-(-&n).div_floor(2), n.div_ceil(2));
    assert_eq!(n.div_ceil(2).div_ceil(3), n.div_ceil(6));
    assert!((n.div_ceil(2) * 2).is_at_least(&n) && (n.div_floor(3) * 3 * &b).is_at_most(&n * &b));
    assert!(((&n - &b).at_least(0) + b.at_most(&n)).is_at_most(&n));
}

#[test]
fn text_is_read_as_jax_writes_it() {
    let [n, b] = symbols();
    let parse = |text| Size::parse(text, &mut |name| if name == "n" { n.clone() } else { b.clone() });
    assert_eq!(parse("2*b^2 - floordiv(- n + 1, 2) + mod(n, 1)"), Some(&b * &b * 2 + n.div_floor(2)));
    assert_eq!(parse("max(n, b)").unwrap().to_string(), "max(n, b)");
    assert!(
        ["", "n +", "n b", "floordiv(n, b)", "f(n, 2)", "?"].into_iter().all(|text| parse(text).is_none())
    );
}
