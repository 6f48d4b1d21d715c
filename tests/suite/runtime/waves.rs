//! Loops whose iterations run side by side give what they would in order.

use tracelo::Stage;
use tracelo::fuser::tiles;

use super::*;

/// Checks the values, and whether iterations run side by side where there are threads for that. Returns the plan.
#[track_caller]
fn check(
    what: &str,
    is_parallel: bool,
    inputs: Vec<Array>,
    function: impl Fn(Vec<Array>) -> Vec<Array>,
) -> String {
    let plan = jit(&function).compile(&inputs).unwrap().executable().dump(Stage::Plan).unwrap();
    assert_eq!(
        plan.contains("side by side"),
        is_parallel && rayon::current_num_threads() > 1,
        "{what}: {plan}"
    );
    agrees(what, inputs, function);
    plan
}

#[test]
fn where_tiles_overlap_the_later_one_wins() {
    // The values depend on which tile writes them.
    let tiled = |x: Vec<Array>| {
        vec![tiles([203, 150], [48, 64], |tile| tile.of(&x[0]).sin() + &tile.starts()[0] - &tile.starts()[1])]
    };
    let plan = check("tiles", true, vec![Seeded(0).array(&[203, 150])], tiled);
    // The last column and row wait for their neighbours, and the four tiles at the corner all overlap.
    assert_eq!(plan.contains("in 4 wave(s)"), plan.contains("side by side"), "{plan}");
}

#[test]
fn a_scan_runs_side_by_side_only_without_state() {
    let inputs = || vec![Seeded(0).array(&[7, 40, 40]), Seeded(1).array(&[40, 40])];
    check("a map", true, inputs(), |x| vec![scan((), &x[0], |(), row| ((), row.matmul(&x[1]).tanh())).1]);
    check("a fold", false, inputs(), |x| {
        vec![scan(x[1].clone(), &x[0], |sum, row| (&sum + &row, sum.matmul(&row))).1]
    });
    check("nested loops", true, inputs(), |x| {
        let step =
            |row: Array| fori_loop(0, 3, row, |i, row| cond(i.gt(0), || row.t().matmul(&x[1]), || row.sin()));
        vec![scan((), &x[0], |(), row| ((), step(row))).1]
    });
}

#[test]
fn places_that_depend_on_data_or_on_the_trip_before_keep_their_order() {
    let inputs = || vec![Seeded(0).array(&[16, 4096]), Array::from(vec![3; 16])];
    check("by data", false, inputs(), |x| {
        let write = |i: &Array, all: Array| all.at(x[1].get(i)).set(x[0].get(i).sin());
        vec![fori_loop(0, 16, x[0].clone(), write)]
    });
    check("a recurrence", false, inputs(), |x| {
        let row = |all: &Array, i: &Array| lax::dynamic_slice(all, [i, &0.into()], [1, 4096]);
        let step = |i: &Array, all: Array| {
            lax::dynamic_update_slice(&all, &row(&all, &(i - 1)).cos(), [i, &0.into()])
        };
        vec![fori_loop(1, 16, x[0].clone(), step)]
    });
}

#[test]
fn random_blocks_are_read_and_written_in_order() {
    for_all(24, |choices| {
        let options = CompileOptions::for_tests("", choices.pick(&[1, 100]));
        // Starts wrap around, leave the array on both sides, and leave gaps.
        let [a, b, c, d] = [(); 4].map(|()| 1 + choices.below(70) as i32);
        let (size, count, reads) =
            ([8 + choices.below(30), 64 + choices.below(40)], 9 + choices.below(20), choices.below(2) == 1);
        let what = format!("{:?}", ([a, b, c, d], size, count, reads));
        agrees_under(&options, &what, vec![choices.data.array(&[200, 300])], |x| {
            let step = |(i, all): (Array, Array)| {
                let at = |shift: i32| [lax::rem(&i * a + shift, 230) - 20, lax::rem(&i * b + c, 290)];
                let old = lax::dynamic_slice(if reads { &all } else { &x[0] }, at(d), size);
                (&i - 1, lax::dynamic_update_slice(&all, &(old.sin() + &i), at(0)))
            };
            let (end, all) = while_loop((Array::from(count as i32), x[0].clone()), |it| it.0.gt(2), step);
            vec![end, all]
        });
    });
}

#[test]
fn products_and_transpositions_read_a_dynamic_slice_in_place() {
    let function = |x: Vec<Array>| {
        let block = |shape: [usize; 2]| lax::dynamic_slice(&x[0], [&x[1], &x[2]], shape);
        vec![block([30, 50]).matmul(&block([50, 40])), block([64, 48]).t()]
    };
    for (starts, dtype) in
        [([5, 9], DType::I32), ([-3, 120], DType::I8), ([200, 1], DType::U8), ([-1, 0], DType::U64)]
    {
        let starts = starts.map(|start: i32| Array::from(start).astype(dtype));
        let inputs = [&[Seeded(0).array(&[100, 90])], &starts[..]].concat();
        let plan = jit(function).compile(&inputs).unwrap().executable().dump(Stage::Plan).unwrap();
        assert!(!plan.contains("generated"), "{plan}");
        agrees("a dynamic slice", inputs, function);
    }
}
