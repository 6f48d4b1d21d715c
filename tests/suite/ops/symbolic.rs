//! Every row is traced with a symbolic extent in place of each number in its inputs' shapes. It must then give the values and
//! the gradient of its static trace, or be refused with a reason.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::*;

fn is_key(x: &Array) -> bool {
    x.dtype() == DType::U32 && x.shape() == [2]
}

/// Returns `Err` with the reason if the row cannot have this extent symbolic.
fn check_extent(f: Function, x: &[Array], number: usize, engine: Engine) -> tracelo::Result<()> {
    let symbol = Extent::symbol("n", number..=number + 2)?;
    let like = |x: &Array| {
        let shape = x.extents().into_iter().map(|it| if it == number && !is_key(x) { symbol } else { it });
        placeholder(shape.collect_vec(), x.dtype())
    };
    let mut options = CompileOptions::default();
    options.engine = engine;
    let compiled = jit(|x: Vec<Array>| f(&x)).with_options(options).compile(&x.iter().map(like).collect())?;
    let found = compiled.call(x.to_vec()).unwrap_or_else(|error| panic!("{error}"));
    // The twin runs on the same engine, since a last bit can change how many times a sampler draws.
    assert_close(&format!("with {number} symbolic"), &found, &on(engine, f)(x), 1e-9);
    Ok(())
}

/// Returns how many of the row's extents can be symbolic, and how many cannot.
fn check_row(case: &Case, engine: Engine) -> [usize; 2] {
    let (x, f) = (Rng::for_case(case).inputs(case), case.function);
    let differentiable = is_differentiable(case, &x, &on(Engine::Interpreter, &f)(&x));
    let with_gradient = |x: &[Array]| gradient(&f, x);
    // A mapped axis is one that every row can have symbolic.
    let mapped =
        |x: &[Array]| vmap(|x: &Vec<Array>| if differentiable { gradient(&f, x) } else { f(x) })(&x.to_vec());
    let mut rng = Rng::for_case(case);
    let rows = [(); 11].map(|()| rng.inputs(case));
    let stacked = (0..x.len()).map(|at| stack(rows.iter().map(|row| &row[at]), 0)).collect_vec();

    let numbers: BTreeSet<usize> =
        x.iter().filter(|x| !is_key(x)).flat_map(|x| x.shape().to_vec()).filter(|&it| it > 1).collect();
    let mut outcomes = Vec::new();
    for number in numbers {
        let outcome = check_extent(&f, &x, number, engine);
        let gradient =
            (outcome.is_ok() && differentiable).then(|| check_extent(&with_gradient, &x, number, engine));
        outcomes.extend([outcome].into_iter().chain(gradient));
    }
    if !x.is_empty() {
        outcomes.push(check_extent(&mapped, &stacked, rows.len(), engine));
    }
    for error in outcomes.iter().filter_map(|it| it.as_ref().err()) {
        let text = error.to_string();
        let has_garbage = text.split(|it: char| !it.is_ascii_digit()).any(|digits| digits.len() > 15);
        assert!(!has_garbage && error.kind() != tracelo::ErrorKind::Internal, "{text}");
        println!("refused {}: {text}", case.name);
    }
    let accepted = outcomes.iter().flatten().count();
    [accepted, outcomes.len() - accepted]
}

/// Checks one row in `one_in`. With `CASE` set, as by `make test-library`, it checks all that have that in their names.
fn check_rows(engine: Engine, one_in: usize) -> [usize; 2] {
    let wanted = std::env::var("CASE").ok();
    let cases = dumps::rows().into_iter().map(|it| it.1);
    let cases = cases.filter(|case| case.name.contains(wanted.as_deref().unwrap_or_default()));
    let cases = cases.step_by(if wanted.is_some() { 1 } else { one_in }).collect_vec();
    let checked = |case: &Case| {
        catch_unwind(std::panic::AssertUnwindSafe(|| check_row(case, engine)))
            .map_err(|panic| failure(case, &*panic))
    };
    let (counts, failed): (Vec<_>, Vec<_>) =
        cases.par_iter().map(checked).collect::<Vec<_>>().into_iter().partition_result();
    assert!(failed.is_empty(), "{} cases failed:\n{}", failed.len(), failed.join("\n"));
    [0, 1].map(|side| counts.iter().map(|it| it[side]).sum())
}

#[test]
fn rows_with_a_symbolic_extent_are_right_or_refused() {
    let [accepted, refused] = check_rows(Engine::Interpreter, 9);
    assert!(accepted > 2 * refused, "{accepted} accepted, {refused} refused");
}

#[test]
fn rows_with_a_bounded_extent_are_right_or_refused() {
    let [accepted, refused] = check_rows(Engine::Jit, 31);
    assert!(accepted > refused, "{accepted} accepted, {refused} refused");
}
