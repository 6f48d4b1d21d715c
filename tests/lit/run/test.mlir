// RUN: not tracelo test %s | FileCheck %s
// RUN: not tracelo test %s --engine interpreter | FileCheck %s
// RUN: tracelo test %s --entry holds | FileCheck %s --check-prefix ONE

// CHECK: FAILED {{.*}}test.mlir:1 @differs
// CHECK-NEXT: test.mlir:[[@LINE+6]]:3: check.expect_eq_const: at [1, 0] got 1, expected 5
// CHECK: 1 passed, 1 failed
// ONE: 1 passed, 0 failed

func.func @differs() {
  %0 = stablehlo.iota dim = 0 : tensor<2x2xi32>
  check.expect_eq_const %0, dense<[[0, 0], [5, 1]]> : tensor<2x2xi32>
  return
}

func.func @holds() {
  %0 = stablehlo.iota dim = 0 : tensor<2xf32>
  check.expect_almost_eq_const %0, dense<[0.0, 1.00001]> : tensor<2xf32>
  return
}
