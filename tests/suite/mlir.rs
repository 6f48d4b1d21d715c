//! The route through a real MLIR module, and users' passes on it.

use std::sync::{Arc, Mutex};

use tracelo::melior::ir::attribute::StringAttribute;
use tracelo::melior::ir::operation::{
    OperationBuilder, OperationLike, OperationMutLike, WalkOrder, WalkResult,
};
use tracelo::melior::ir::{Attribute, BlockLike, OperationRef, ValueLike};
use tracelo::melior::{self, IrRewriter};
use tracelo::prelude::*;
use tracelo::{AheadOfTime, CompileOptions, ErrorKind, Executable, ExportOptions, MlirPass, Module, Stage};

use crate::support::{Seeded, in_child, says};

/// A pass that calls `visit` on each op of this name.
fn on_each(name: &'static str, visit: impl Fn(OperationRef) + Send + Sync + 'static) -> MlirPass {
    MlirPass::new(move |_, module| {
        module.as_operation().walk(WalkOrder::PostOrder, |op| {
            if op.name().as_string_ref().as_str() == Ok(name) {
                visit(op);
            }
            WalkResult::Advance
        });
        Ok(())
    })
}

fn renaming(old: &'static str, new: &'static str) -> MlirPass {
    on_each(old, move |op| {
        let builder =
            OperationBuilder::new(new, op.location()).add_results(&[op.result(0).unwrap().r#type()]);
        let other = builder.add_operands(&op.operands().collect::<Vec<_>>()).build().unwrap();
        let other = op.block().unwrap().insert_operation_before(op, other);
        IrRewriter::from_op(op).as_rewriter_base().replace_op_with_operation(op, other);
    })
}

#[test]
fn jit_builds_verifies_and_reads_a_module_and_an_eager_op_does_not() {
    let Some(printed) = in_child(&[("TRACELO_TIME_PASSES", "1")], || {
        jit(|x: Array| x.exp()).call(ones(3, DType::F32)).unwrap();
        ones([400, 400], DType::F32).exp().check().unwrap();
    }) else {
        return;
    };
    let reports: Vec<_> = printed.split("time to compile").skip(1).collect();
    let (traced, eager) = reports.split_first().unwrap();
    assert!(
        ["build-mlir", "verify-mlir", "read-mlir"].iter().all(|phase| traced.contains(phase)),
        "{traced}"
    );
    assert!(!eager.is_empty() && eager.iter().all(|report| !report.contains("-mlir")), "{printed}");
}

#[test]
fn what_a_pass_leaves_is_what_is_compiled_dumped_and_exported() {
    let (x, options) = (Array::from([5f32, 7.0]), CompileOptions::default());
    let changed = jit(|x: Array| fori_loop(0, 3, x, |_, x| x * 2))
        .with_mlir_pass(renaming("stablehlo.multiply", "stablehlo.divide"))
        .with_mlir_pass(renaming("stablehlo.divide", "stablehlo.subtract"));
    let mut file = AheadOfTime::default();
    file.add_traced("main", &changed.trace(&x).unwrap()).unwrap();
    let read = |bytes: Vec<u8>| Executable::compile(&Module::parse("changed", bytes).unwrap(), &options);
    let routes = [
        read(changed.lower(&x).unwrap().to_string().into()),
        read(changed.export(&x, &ExportOptions::default()).unwrap()),
        Executable::from_bytes(&file.to_bytes().unwrap(), &options),
    ];
    let results = routes.map(|code| code.unwrap().call(vec![x.clone()]).unwrap().remove(0));
    for result in results.iter().chain([&changed.call(x).unwrap()]) {
        assert_eq!(result.to_vec::<f32>().unwrap(), [-1.0, 1.0]);
    }
}

#[test]
fn the_shortcut_gives_the_same_plan() {
    let mesh = Mesh::new(&Client::cpu(2).devices(), 2, &["rows"]).unwrap();
    let by_rows = mesh.sharding(spec!["rows"]).unwrap();
    let weights = Seeded(1).array(&[8, 2048]);
    let inner = jit(|x: Array| nn::softmax(&x, 1));
    let model =
        |x: &Array| fori_loop(0, 20, x.clone(), |_, y| inner.apply(y.matmul(&x.t()))).cumsum(0).sum(..);
    let total =
        shard_map(|x: &Array| sharding::psum(&inner.apply(x.clone()), "rows"), &mesh, spec!["rows"], spec![]);
    let programs: [&dyn Fn(Array) -> Array; 7] = [
        &|x| grad(model)(&x),
        &|x| grad(model)(&with_sharding_constraint(&x, &by_rows)),
        &|x| total(&x),
        &|x| pure_callback(|x: &Array| Ok(x * 2), &x.sin(), &x) + 1,
        &|x| nn::gelu(&x.matmul(&weights)).sort(1).get(x.argmax(0)),
        &|x| linalg::eigh(&x).0 + fft::rfft(&x, -1).abs().sum(1),
        &|x| {
            where_(
                Array::new(8, (0..8).map(|it| it % 3 == 0).collect()),
                x.astype(DType::I4),
                Array::from([-3, 2]).astype(DType::I4).get(0),
            )
        },
    ];
    for (row, program) in programs.into_iter().enumerate() {
        let x = Seeded(0).array(&[8, 8]);
        let [through, shortcut] = [CompileOptions::default(), CompileOptions::default().without_mlir()]
            .map(|options| jit(program).with_options(options).compile(&x).unwrap());
        for stage in [Stage::StableHlo, Stage::Plan, Stage::Kernels] {
            let dumps = [&through, &shortcut].map(|it| it.executable().dump(stage).unwrap());
            assert_eq!(dumps[0], dumps[1], "{stage:?} of program {row}");
        }
    }
}

#[test]
fn a_pass_sees_large_constants_as_resources_and_may_make_constants() {
    let table = arange(0..5000).astype(DType::F32);
    let text = format!(
        "func.func @main() -> (tensor<5000xf32>, tensor<2xi32>) {{
           %0 = stablehlo.constant dense<{:?}> : tensor<5000xf32>
           %1 = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
           return %0, %1 : tensor<5000xf32>, tensor<2xi32>
         }}",
        table.to_vec::<f32>().unwrap()
    );
    let seen = Arc::new(Mutex::new(String::new()));
    let printed = seen.clone();
    let pass = MlirPass::new(move |context, module| {
        *printed.lock().unwrap() = module.as_operation().to_string();
        let other = Attribute::parse(context, "dense<[3, 4]> : tensor<2xi32>").unwrap();
        let main = module.body().first_operation().unwrap();
        let body = melior::ir::RegionLike::first_block(&main.region(0)?).unwrap();
        body.first_operation().unwrap().next_in_block_mut().unwrap().set_attribute("value", other);
        Ok(())
    });
    let results = Module::parse("constants", text).unwrap().run_mlir_pass(&pass).unwrap().call(&[]);
    assert_eq!(results[0].to_vec::<f32>().unwrap(), table.to_vec::<f32>().unwrap());
    assert_eq!(results[1].to_vec::<i32>().unwrap(), [3, 4]);
    // The blob is its alignment, and then the floats 0, 1, 2 and so on.
    let seen = seen.lock().unwrap();
    assert!(seen.contains("dense_resource<weights") && seen.contains("0x04000000000000000000803F00000040"));
}

#[test]
fn a_broken_pass_is_an_error_that_says_why() {
    let with = |pass| jit(|x: Array| x.exp()).with_mlir_pass(pass).call(ones(3, DType::F32));
    let without_operand = on_each("func.return", |op| {
        let empty = OperationBuilder::new("func.return", op.location()).build().unwrap();
        op.block().unwrap().insert_operation_before(op, empty);
        IrRewriter::from_op(op).as_rewriter_base().erase_op(op);
    });
    says(with(without_operand), &["invalid after the MLIR pass", "'func.return' op has 0 operands"]);
    says(with(renaming("stablehlo.exponential", "other.op")), &["other.op", "mlir.rs"]);
    says(with(renaming("stablehlo.exponential", "stablehlo.popcnt")), &["stablehlo.popcnt", "mlir.rs"]);
    let renamed = MlirPass::new(|context, module| {
        let name = StringAttribute::new(context, "other").into();
        module.body().first_operation_mut().unwrap().set_attribute("sym_name", name);
        Ok(())
    });
    says(with(renamed), &["removed \"main\""]);
    let failed = says(with(MlirPass::new(|_, _| Err("no reason".into()))), &["no reason"]);
    let panicked = says(with(MlirPass::new(|_, _| panic!("on purpose"))), &["panicked: on purpose"]);
    assert_eq!([failed.kind(), panicked.kind()], [ErrorKind::Callback; 2]);
    says(
        with(MlirPass::pipeline("builtin.module(nonsense)")),
        &["'nonsense' does not refer to a registered pass"],
    );
    says(with(MlirPass::pipeline("cse")), &["wrapped with the anchor"]);
    says(with(MlirPass::pipeline("func.func(cse)")), &["can't run 'func.func' pass manager"]);
}

#[test]
fn every_general_transformation_keeps_the_values() {
    let double = jit(|x: Array| x * 2);
    // One call is inside an op of one region, and the other has a result that nothing reads.
    let both = jit(|x: Array| (x.sin(), x.cos()));
    let function = |x: Array| {
        let sums = fori_loop(0, 3, x, |_, x| both.apply(x).0).sort(0).sum(KeepDims(0));
        switch(sums.get(0).astype(DType::I32), &[&|| double.apply(sums.clone())])
    };
    let x = Array::from([1f32, 2.0]);
    let expected = 2.0 * [1f32, 2.0].map(|x| x.sin().sin().sin()).iter().sum::<f32>();
    let names = "canonicalize control-flow-sink cse inline loop-invariant-code-motion mem2reg remove-dead-values sccp \
                 sroa strip-debuginfo symbol-dce topological-sort";
    for name in names.split(' ') {
        let rewritten = jit(function).with_mlir_pass(MlirPass::pipeline(format!("builtin.module({name})")));
        let found = rewritten.call(x.clone()).unwrap().to_vec::<f32>().unwrap();
        assert!((found[0] - expected).abs() < 1e-6, "{name}: {found:?}");
    }
}

#[test]
fn no_pass_is_dropped_in_silence() {
    let (x, mut options) = (Array::from(8f32), CompileOptions::default());
    options.mlir_passes = vec![renaming("stablehlo.divide", "stablehlo.subtract")];
    let both = jit(|x: Array| x * 2)
        .with_mlir_pass(renaming("stablehlo.multiply", "stablehlo.divide"))
        .with_options(options.clone());
    assert_eq!(both.call(x.clone()).unwrap().item::<f32>().unwrap(), 6.0);

    let (module, mut file) = (both.lower(&x).unwrap(), AheadOfTime::default());
    says(module.run_passes(&["cse"], &options), &["run_mlir_pass"]);
    file.add("main", &module, &Default::default()).unwrap();
    says(Executable::from_bytes(&file.to_bytes().unwrap(), &options), &["no module for an MLIR pass"]);
}

#[test]
fn a_factorization_that_has_lost_unused_results_still_runs() {
    let a = Array::new([2, 2, 2], vec![1f32, 2.0, 3.0, 4.0, 2.0, 0.0, 0.0, 3.0]);
    let pass = MlirPass::pipeline("builtin.module(remove-dead-values)");
    let file =
        jit(|a: Array| linalg::det(&a)).with_mlir_pass(pass).export(&a, &ExportOptions::default().batched(0));
    let found = Module::parse("det", file.unwrap()).unwrap().call(&[a]).remove(0);
    assert!((found - Array::from([-2f32, 6.0])).abs().max(..).item::<f32>().unwrap() < 1e-5);
}
