// RUN: tracelo opt %s --pass update-in-place | FileCheck %s

// CHECK-LABEL: @main
// CHECK: [[STACK:%[0-9]+]] = stablehlo.dynamic_update_slice %arg0, {{.*}} : (tensor<6x8x4xf32>, tensor<1x1x4xf32>
// CHECK: stablehlo.dynamic_slice [[STACK]]
// CHECK-NOT: dynamic_update_slice
// CHECK: return [[STACK]]
func.func @main(%stack: tensor<6x8x4xf32>, %x: tensor<1x4xf32>, %i: tensor<i32>, %j: tensor<i32>) -> (tensor<6x8x4xf32>, tensor<8x4xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %stack, %i, %zero, %zero, sizes = [1, 8, 4] : (tensor<6x8x4xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x8x4xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x8x4xf32>) -> tensor<8x4xf32>
  %2 = stablehlo.dynamic_update_slice %1, %x, %j, %zero : (tensor<8x4xf32>, tensor<1x4xf32>, tensor<i32>, tensor<i32>) -> tensor<8x4xf32>
  %3 = stablehlo.reshape %2 : (tensor<8x4xf32>) -> tensor<1x8x4xf32>
  %4 = stablehlo.dynamic_update_slice %stack, %3, %i, %zero, %zero : (tensor<6x8x4xf32>, tensor<1x8x4xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<6x8x4xf32>
  return %4, %2 : tensor<6x8x4xf32>, tensor<8x4xf32>
}

// A row that goes to another place is not updated where it lies.
// CHECK-LABEL: @elsewhere
// CHECK: stablehlo.dynamic_update_slice {{.*}} : (tensor<8xf32>, tensor<1xf32>
func.func @elsewhere(%stack: tensor<6x8xf32>, %x: tensor<1xf32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<6x8xf32> {
  %0 = stablehlo.dynamic_slice %stack, %i, %i, sizes = [1, 8] : (tensor<6x8xf32>, tensor<i32>, tensor<i32>) -> tensor<1x8xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x8xf32>) -> tensor<8xf32>
  %2 = stablehlo.dynamic_update_slice %1, %x, %j : (tensor<8xf32>, tensor<1xf32>, tensor<i32>) -> tensor<8xf32>
  %3 = stablehlo.reshape %2 : (tensor<8xf32>) -> tensor<1x8xf32>
  %4 = stablehlo.dynamic_update_slice %stack, %3, %j, %i : (tensor<6x8xf32>, tensor<1x8xf32>, tensor<i32>, tensor<i32>) -> tensor<6x8xf32>
  return %4 : tensor<6x8xf32>
}
