// RUN: tracelo opt %s --pass expand-linalg | FileCheck %s --implicit-check-not stablehlo.cholesky --implicit-check-not stablehlo.triangular_solve --implicit-check-not composite
// RUN: tracelo dump %s | tracelo opt - --pass expand-linalg | FileCheck %s --implicit-check-not stablehlo.cholesky --implicit-check-not stablehlo.triangular_solve --implicit-check-not composite
// RUN: tracelo opt %s --pass expand-linalg | tracelo run - | FileCheck %s --check-prefix VALUE

// The routine's decomposition holds a `triangular_solve`, which is expanded too. Narrow floats are computed in f32.
// CHECK-LABEL: @main
// CHECK: call @tracelo.cholesky
// CHECK: call @tracelo.triangular_solve
// CHECK: call @tracelo.triangular_solve
// CHECK: stablehlo.while

// The factor is [[2, 0], [1, 3]], and the matrix times [1, 2] is [8, 22].
// VALUE: 1
// VALUE: 2
func.func @main() -> tensor<2x1xf32> {
  %a = stablehlo.constant dense<[[4.0, 2.0], [2.0, 10.0]]> : tensor<2x2xf16>
  %b = stablehlo.constant dense<[[8.0], [22.0]]> : tensor<2x1xf16>
  %0 = stablehlo.cholesky %a, lower = true : tensor<2x2xf16>
  %1 = "stablehlo.triangular_solve"(%0, %b) {left_side = true, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>} : (tensor<2x2xf16>, tensor<2x1xf16>) -> tensor<2x1xf16>
  %2 = stablehlo.convert %0 : (tensor<2x2xf16>) -> tensor<2x2xf32>
  %3 = stablehlo.convert %1 : (tensor<2x1xf16>) -> tensor<2x1xf32>
  %4 = "tracelo.linalg"(%2, %3) {routine = "trsm L L T N"} : (tensor<2x2xf32>, tensor<2x1xf32>) -> tensor<2x1xf32>
  return %4 : tensor<2x1xf32>
}
