//! One pipeline: every pass is tested, `opt` replays what compiling does, and what is dumped is what runs.

use tracelo::prelude::*;
use tracelo::{CompileOptions, Executable, Module, Stage};

use crate::support::{Seeded, in_project};

#[test]
fn every_pass_has_a_lit_test() {
    for (name, _) in Module::passes() {
        let text = std::fs::read_to_string(in_project(&format!("tests/lit/passes/{name}.mlir"))).expect(name);
        let lists = text.split("--pass ").skip(1).filter_map(|rest| rest.split_whitespace().next());
        assert!(
            lists.flat_map(|list| list.split(',')).any(|it| it == name) && text.contains("CHECK"),
            "{name}"
        );
    }
    assert!(Module::pipeline().iter().all(|name| Module::passes().iter().any(|pass| pass.0 == *name)));
}

/// A stage without the lines that only say on how many devices it runs.
fn functions(text: &str) -> &str {
    &text[text.find("func.func").unwrap()..]
}

#[test]
fn what_is_dumped_is_what_runs() {
    let mesh = Mesh::new(&Client::cpu(2).devices(), 2, &["rows"]).unwrap();
    let by_rows = mesh.sharding(spec!["rows"]).unwrap();
    let model =
        |x: &Array| fori_loop(0, 20, x.clone(), |_, y| nn::softmax(&y.matmul(&x.t()), 1)).cumsum(0).sum(..);
    let spectra = |x: &Array| (linalg::eigvalsh(x) * linalg::svdvals(x)).sum(..) + linalg::det(x).sum(..);
    let asking = |x: &Array| pure_callback(|x: &Array| Ok(x * 2), &x.sin(), x);
    let programs: [&dyn Fn(Array) -> Array; 6] = [
        &|x| grad(spectra)(&x),
        &|x| spectra(&with_sharding_constraint(&x.reshape([4, 4, 4]), &by_rows)),
        &|x| grad(model)(&x),
        &|x| asking(&x) + 1,
        &|x| grad(model)(&with_sharding_constraint(&x, &by_rows)),
        &|x| with_sharding_constraint(&asking(&with_sharding_constraint(&x, &by_rows)), &by_rows).sum(0),
    ];
    for program in programs {
        let (x, function) = (Seeded(0).array(&[8, 8]), jit(program));
        let compiled = function.compile(&x).unwrap();
        let (dump, lowered) =
            (|stage| compiled.executable().dump(stage).unwrap(), function.lower(&x).unwrap());
        assert_eq!(dump(Stage::StableHlo), lowered.to_string());

        let replayed = function
            .trace(&x)
            .unwrap()
            .module()
            .run_passes(&Module::pipeline(), &Default::default())
            .unwrap();
        assert_eq!(functions(&replayed.to_string()), functions(&dump(Stage::Optimized)));

        let mut options = CompileOptions::default();
        options.callbacks = lowered.callbacks();
        let read =
            Executable::compile(&Module::parse("dumped", dump(Stage::StableHlo)).unwrap(), &options).unwrap();
        for stage in [Stage::Partitioned, Stage::Optimized, Stage::Plan, Stage::Kernels] {
            assert_eq!(read.dump(stage).unwrap(), dump(stage), "{stage:?}");
        }
        let values = |array: &Array| array.to_vec::<f32>().unwrap();
        assert_eq!(values(&read.call(vec![x.clone()]).unwrap()[0]), values(&compiled.call(x).unwrap()));
    }
}

#[test]
fn a_decomposition_does_not_grow_with_the_matrix() {
    let lines = |order: usize| {
        let all = jit(|a: Array| {
            let solved = linalg::tridiagonal_solve(&a.get(0), &a.get(1), &a.get(2), &a);
            (linalg::qr(&a), linalg::eigh(&a), linalg::svd(&a), linalg::eig(&a), linalg::schur(&a), solved)
        });
        let text = all.lower(&tracelo::placeholder([order, order], DType::F32)).unwrap().to_string();
        assert!(!text.contains("custom_call") && !text.contains("tracelo.linalg"));
        text.lines().count()
    };
    assert_eq!(lines(9), lines(5000));
}
