//! A pass of your own, written with melior, on the module that `jit` compiles. It turns each division by a square root
//! into a product with `rsqrt`.

use tracelo::melior::ir::operation::{
    OperationBuilder, OperationLike, OperationResult, WalkOrder, WalkResult,
};
use tracelo::melior::ir::{BlockLike, OperationRef, ValueLike};
use tracelo::melior::{Error, IrRewriter};
use tracelo::prelude::*;
use tracelo::{MlirPass, Stage};

fn is_named(op: OperationRef, name: &str) -> bool {
    op.name().as_string_ref().as_str() == Ok(name)
}

/// Rewrites `op` if it is `x / sqrt(y)`. StableHLO's ops are unregistered, so they are matched and built by name.
fn use_rsqrt(op: OperationRef) -> Result<(), Error> {
    if !is_named(op, "stablehlo.divide") {
        return Ok(());
    }
    let root = OperationResult::try_from(op.operand(1)?).map(|result| result.owner());
    let (Ok(root), Some(block)) = (root, op.block()) else { return Ok(()) };
    if is_named(root, "stablehlo.sqrt") {
        let ty = op.result(0)?.r#type();
        let builder = |name| OperationBuilder::new(name, op.location()).add_results(&[ty]);
        let rsqrt = builder("stablehlo.rsqrt").add_operands(&[root.operand(0)?]).build()?;
        let rsqrt = block.insert_operation_before(op, rsqrt).result(0)?.into();
        let product = builder("stablehlo.multiply").add_operands(&[op.operand(0)?, rsqrt]).build()?;
        let product = block.insert_operation_before(op, product);
        IrRewriter::from_op(op).as_rewriter_base().replace_op_with_operation(op, product);
    }
    Ok(())
}

fn main() -> tracelo::Result<()> {
    let pass = MlirPass::new(|_context, module| {
        let mut outcome = Ok(());
        module.as_operation().walk(WalkOrder::PostOrder, |op| {
            outcome = use_rsqrt(op);
            if outcome.is_ok() { WalkResult::Advance } else { WalkResult::Interrupt }
        });
        Ok(outcome?)
    });
    let scaled = jit(|(x, y): (Array, Array)| x / y.sqrt())
        .with_mlir_pass(pass)
        .with_mlir_pass(MlirPass::pipeline("builtin.module(canonicalize,symbol-dce)"));

    let argument = (Array::from([1f32, 6.0]), Array::from([4f32, 16.0]));
    let compiled = scaled.compile(&argument)?;
    // MLIR does not know that an unregistered op is pure, so it is Tracelo's own passes that remove the unused root.
    let optimized = compiled.executable().dump(Stage::Optimized)?;
    println!("{optimized}");
    assert!(optimized.contains("stablehlo.rsqrt") && !optimized.contains("stablehlo.sqrt"));
    assert_eq!(compiled.call(argument)?.to_vec::<f32>()?, [0.5, 1.5]);
    Ok(())
}

#[test]
fn the_pass_reaches_the_compiled_code() {
    main().unwrap();
}
