// An attribute that Tracelo only carries never keeps a module from running, even one that MLIR cannot read alone.
// RUN: tracelo run %s | FileCheck %s
// RUN: tracelo dump %s | FileCheck %s --check-prefix DUMP
// RUN: echo 'func.func @main(%%x: tensor<f32> {plain = 1}) { return }' | not tracelo opt - 2>&1 | FileCheck %s --check-prefix PLAIN

// CHECK: [2.0, 2.0]
// DUMP: my.type = tensor<2xf32>
// PLAIN: "plain" in `arg_attrs` lacks the name of a dialect
!pair = tensor<2xf32>
func.func @main() -> !pair {
  %0 = stablehlo.constant dense<1.0> : !pair
  %1 = stablehlo.add %0, %0 {my.type = !pair, my.nested = tuple<!pair>} : !pair
  return %1 : !pair
}
