// MLIR's own passes, by the text that mlir-opt takes. Ours run first.
// RUN: tracelo opt %s --pass cse --pass-pipeline 'builtin.module(func.func(canonicalize{max-iterations=2}),symbol-dce)' | FileCheck %s
// RUN: not tracelo opt %s --pass-pipeline 'builtin.module(nonsense)' 2>&1 | FileCheck %s --check-prefix UNKNOWN

// CHECK: %0 = stablehlo.tanh %arg0
// CHECK-NEXT: stablehlo.add %0, %0
// CHECK-NOT: @unused
// UNKNOWN: 'nonsense' does not refer to a registered pass
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.tanh %x : tensor<4xf32>
  %1 = stablehlo.tanh %x : tensor<4xf32>
  %2 = stablehlo.add %0, %1 : tensor<4xf32>
  return %2 : tensor<4xf32>
}

func.func private @unused() {
  return
}
