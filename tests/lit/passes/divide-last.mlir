// RUN: tracelo opt %s --pass divide-last | FileCheck %s

// CHECK-LABEL: @main
// CHECK: [[WEIGHTS:%[0-9]+]] = stablehlo.exponential
// CHECK: [[PRODUCT:%[0-9]+]] = stablehlo.dot_general [[WEIGHTS]], %arg1
// CHECK: stablehlo.divide [[PRODUCT]], {{.*}} : tensor<3x4xf32>
func.func @main(%x: tensor<3x20xf32>, %v: tensor<20x4xf32>) -> tensor<3x4xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %least) applies stablehlo.maximum across dimensions = [1] : (tensor<3x20xf32>, tensor<f32>) -> tensor<3xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<3xf32>) -> tensor<3x20xf32>
  %2 = stablehlo.subtract %x, %1 : tensor<3x20xf32>
  %3 = stablehlo.exponential %2 : tensor<3x20xf32>
  %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<3x20xf32>, tensor<f32>) -> tensor<3xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<3xf32>) -> tensor<3x20xf32>
  %6 = stablehlo.divide %3, %5 : tensor<3x20xf32>
  %7 = stablehlo.dot_general %6, %v, contracting_dims = [1] x [0] : (tensor<3x20xf32>, tensor<20x4xf32>) -> tensor<3x4xf32>
  return %7 : tensor<3x4xf32>
}

// Without the maximum taken off, the product might overflow.
// CHECK-LABEL: @unshifted
// CHECK: stablehlo.divide {{.*}} : tensor<3x20xf32>
func.func @unshifted(%x: tensor<3x20xf32>, %sums: tensor<3xf32>, %v: tensor<20x4xf32>) -> tensor<3x4xf32> {
  %0 = stablehlo.exponential %x : tensor<3x20xf32>
  %1 = stablehlo.broadcast_in_dim %sums, dims = [0] : (tensor<3xf32>) -> tensor<3x20xf32>
  %2 = stablehlo.divide %0, %1 : tensor<3x20xf32>
  %3 = stablehlo.dot_general %2, %v, contracting_dims = [1] x [0] : (tensor<3x20xf32>, tensor<20x4xf32>) -> tensor<3x4xf32>
  return %3 : tensor<3x4xf32>
}
