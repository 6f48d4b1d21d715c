// RUN: tracelo opt %s --pass expand-open-scatters > %t
// RUN: FileCheck %s < %t
// RUN: tracelo test %t

// CHECK: stablehlo.while
// CHECK-NOT: stablehlo.scatter
func.func @main() {
  %x = stablehlo.constant dense<[1, 2, 3]> : tensor<3xi32>
  %places = stablehlo.constant dense<[[2], [7], [2]]> : tensor<3x1xi32>
  %updates = stablehlo.constant dense<[1, 5, 2]> : tensor<3xi32>
  %ten = stablehlo.constant dense<10> : tensor<i32>
  %k = stablehlo.optimization_barrier %ten : tensor<i32>
  %0 = "stablehlo.scatter"(%x, %places, %updates) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%old: tensor<i32>, %new: tensor<i32>):
    %1 = stablehlo.multiply %k, %new : tensor<i32>
    %2 = stablehlo.add %old, %1 : tensor<i32>
    stablehlo.return %2 : tensor<i32>
  }) : (tensor<3xi32>, tensor<3x1xi32>, tensor<3xi32>) -> tensor<3xi32>
  check.expect_eq_const %0, dense<[1, 2, 33]> : tensor<3xi32>
  return
}
