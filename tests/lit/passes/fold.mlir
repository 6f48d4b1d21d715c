// RUN: tracelo opt %s --pass fold | FileCheck %s

// CHECK-LABEL: @constants_and_identities
// CHECK-NEXT: dense<2.5{{0*}}e-01>
// CHECK-NEXT: %0 = stablehlo.multiply %arg0, %cst
// CHECK-NEXT: return %0
func.func @constants_and_identities(%x: tensor<4xf32>) -> tensor<4xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<4xf32>
  %three = stablehlo.constant dense<3.0> : tensor<4xf32>
  %0 = stablehlo.add %one, %three : tensor<4xf32>
  %1 = stablehlo.multiply %x, %one : tensor<4xf32>
  %2 = stablehlo.divide %1, %0 : tensor<4xf32>
  return %2 : tensor<4xf32>
}

// Adding 0 would turn -0 into 0.
// CHECK-LABEL: @adding_zero_stays
// CHECK: stablehlo.add
func.func @adding_zero_stays(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<4xf32>
  %0 = stablehlo.add %x, %zero : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @layouts_and_branches
// CHECK-NEXT: return %arg0
func.func @layouts_and_branches(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %true = stablehlo.constant dense<true> : tensor<i1>
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = "stablehlo.if"(%true) ({
    %2 = stablehlo.transpose %0, dims = [1, 0] : (tensor<4x4xf32>) -> tensor<4x4xf32>
    stablehlo.return %2 : tensor<4x4xf32>
  }, {
    stablehlo.return %0 : tensor<4x4xf32>
  }) : (tensor<i1>) -> tensor<4x4xf32>
  return %1 : tensor<4x4xf32>
}

// CHECK-LABEL: @only_a_block_that_goes_back_to_its_place
// CHECK: %[[MOVED:.*]] = stablehlo.dynamic_update_slice
// CHECK-NEXT: return %arg0, %[[MOVED]]
func.func @only_a_block_that_goes_back_to_its_place(%x: tensor<8xf32>, %i: tensor<i32>, %j: tensor<i32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = stablehlo.dynamic_slice %x, %i, sizes = [2] : (tensor<8xf32>, tensor<i32>) -> tensor<2xf32>
  %1 = stablehlo.dynamic_update_slice %x, %0, %i : (tensor<8xf32>, tensor<2xf32>, tensor<i32>) -> tensor<8xf32>
  %2 = stablehlo.dynamic_update_slice %x, %0, %j : (tensor<8xf32>, tensor<2xf32>, tensor<i32>) -> tensor<8xf32>
  return %1, %2 : tensor<8xf32>, tensor<8xf32>
}
