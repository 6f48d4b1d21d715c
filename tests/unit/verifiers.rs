//! The verifiers reject programs and plans that have been damaged in each way that they check.

use std::sync::Arc;

use crate::compile::plan::Kernel;
use crate::compile::verify::verify;
use crate::compile::{PlanBuilder, Target};
use crate::ir::{Body, Op, Program, Region, UnaryOp};
use crate::lower::read_bytes;
use crate::machine::{Caches, MachineModel};
use crate::passes::{self, Context};
use tracelo_runtime::execute::InstructionSet;
use tracelo_runtime::execute::{Allocation, Group, Step, Work};

const TEXT: &str = "func.func @main(%x: tensor<96x64xf32>, %w: tensor<64x64xf32>, %i: tensor<i32>) -> tensor<96x64xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<96x64xf32>, tensor<64x64xf32>) -> tensor<96x64xf32>
  %1 = stablehlo.tanh %0 : tensor<96x64xf32>
  %2 = stablehlo.dot_general %1, %x, contracting_dims = [0] x [0] : (tensor<96x64xf32>, tensor<96x64xf32>) -> tensor<64x64xf32>
  %3 = \"stablehlo.case\"(%i) ({
    %4 = stablehlo.dot_general %1, %2, contracting_dims = [1] x [0] : (tensor<96x64xf32>, tensor<64x64xf32>) -> tensor<96x64xf32>
    stablehlo.return %4 : tensor<96x64xf32>
  }) : (tensor<i32>) -> tensor<96x64xf32>
  return %3 : tensor<96x64xf32>
}";

fn program() -> Program {
    read_bytes("test", TEXT.as_bytes()).unwrap()
}

#[test]
fn damaged_programs_are_rejected() {
    type Damage = fn(&mut Body);
    let damages: [(Damage, &str); 7] = [
        (|body| body.insts[0].operands[0] = body.insts[1].results[0], "not defined before its use"),
        (|body| body.insts[1].results[0] = body.insts[0].results[0], "defined elsewhere"),
        (|body| body.insts[1].operands[0] = body.params[1], "its results must be (f32[64,64])"),
        (|body| body.insts[1].op = Op::Unary(UnaryOp::Not), "stablehlo.not"),
        (|body| body.insts[3].regions[0].captures.reverse(), "types of its captures"),
        (|body| drop(body.insts.pop()), "does not define"),
        (|body| body.results.clear(), "annotations for other values"),
    ];
    program().verify().unwrap();
    for (damage, words) in damages {
        let mut program = program();
        damage(Arc::make_mut(&mut program.functions[0].body));
        let error = program.verify().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    let mut program = program();
    let Region { body, .. } = &mut Arc::make_mut(&mut program.functions[0].body).insts[3].regions[0];
    Arc::make_mut(body).insts[0].operands.reverse();
    assert!(program.verify().is_err(), "regions are checked too");
}

fn first_group(plan: &mut PlanBuilder) -> &mut Group {
    let Step::Group(group) = &mut plan.steps[0] else { panic!("the product and tanh come first") };
    assert!(group.dispatches.len() == 2 && group.threads == 2, "{group:?}");
    group
}

#[test]
fn damaged_plans_are_rejected() {
    type Damage = fn(&mut PlanBuilder);
    let damages: [(Damage, &str); 9] = [
        (|plan| plan.arena_bytes -= 64, "ends outside its memory"),
        (|plan| plan.buffers[0].bytes -= 4, "it touches"),
        (
            |plan| first_group(plan).dispatches[1].uses.iter_mut().for_each(|used| used.shift = 4),
            "it touches",
        ),
        (|plan| plan.steps.swap(0, 1), "read before it is written"),
        (|plan| first_group(plan).threads = 3, "lack memory"),
        (
            |plan| first_group(plan).dispatches[1].uses.iter_mut().for_each(|used| used.locality = 1),
            "blocks share",
        ),
        (
            |plan| {
                let Work::Gemm(gemm) = &mut first_group(plan).dispatches[0].work else { panic!("a product") };
                gemm.m[0].strides[2] -= 1;
            },
            "two rows write one element",
        ),
        (
            |plan| {
                let homes = plan.buffers.iter_mut().map(|slot| &mut slot.allocation);
                homes
                    .filter(|allocation| matches!(allocation, Allocation::Arena { .. }))
                    .for_each(|allocation| *allocation = Allocation::Arena { offset: 0 });
            },
            "overwritten while it is live",
        ),
        (
            |plan| {
                let result = plan.results[0].0;
                plan.buffers[result.0].allocation = Allocation::Argument(0);
            },
            "no memory that may be used so",
        ),
    ];
    let body = passes::run(&Context::default().pipeline(), &program()).unwrap().into_main();
    let plan = || {
        PlanBuilder::new(
            &body,
            &[],
            None,
            Target::new(InstructionSet::Sse2, 2, MachineModel::of(Caches::TYPICAL, 8)),
        )
        .unwrap()
    };
    verify(&plan()).unwrap();
    for (damage, words) in damages {
        let mut plan = plan();
        damage(&mut plan);
        let error = verify(&plan).expect_err(words).to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_kernel_that_is_not_told_it_works_in_place_is_rejected() {
    let text = "func.func @main(%x: tensor<71xf32>) -> tensor<71xf32> {
      %0 = stablehlo.add %x, %x : tensor<71xf32>
      return %0 : tensor<71xf32>
    }";
    let program = read_bytes("test", text.as_bytes()).unwrap();
    let body = passes::run(&Context::default().pipeline(), &program).unwrap().into_main();
    let target = Target::new(InstructionSet::Sse2, 1, MachineModel::default());
    let mut plan = PlanBuilder::new(&body, &[0], None, target).unwrap();
    verify(&plan).unwrap();
    let Kernel::Nest(schedule) = &mut plan.kernels[0] else { panic!("a sum is a nest") };
    schedule.is_in_place = false;
    let error = verify(&plan).unwrap_err().to_string();
    assert!(error.contains("its last vector reads"), "{error}");
}
