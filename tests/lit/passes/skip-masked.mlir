// RUN: tracelo opt %s --pass skip-masked | FileCheck %s

// CHECK-LABEL: @main
// CHECK: stablehlo.if
// CHECK: tracelo.measure
// CHECK: tracelo.measure
// CHECK: tracelo.shift
// CHECK: stablehlo.exponential
// CHECK: stablehlo.dot_general
// CHECK: stablehlo.compare GT
func.func @main(%x: tensor<8x512xf32>, %mask: tensor<8x512xi1>, %v: tensor<512x4xf32>) -> tensor<8x4xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %hidden = stablehlo.constant dense<-1.0e30> : tensor<8x512xf32>
  %0 = stablehlo.select %mask, %x, %hidden : tensor<8x512xi1>, tensor<8x512xf32>
  %1 = stablehlo.reduce(%0 init: %least) applies stablehlo.maximum across dimensions = [1] : (tensor<8x512xf32>, tensor<f32>) -> tensor<8xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<8xf32>) -> tensor<8x512xf32>
  %3 = stablehlo.subtract %0, %2 : tensor<8x512xf32>
  %4 = stablehlo.exponential %3 : tensor<8x512xf32>
  %5 = stablehlo.reduce(%4 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<8x512xf32>, tensor<f32>) -> tensor<8xf32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0] : (tensor<8xf32>) -> tensor<8x512xf32>
  %7 = stablehlo.divide %4, %6 : tensor<8x512xf32>
  %8 = stablehlo.dot_general %7, %v, contracting_dims = [1] x [0] : (tensor<8x512xf32>, tensor<512x4xf32>) -> tensor<8x4xf32>
  return %8 : tensor<8x4xf32>
}

// Hidden weights are zero, but someone wants to see them.
// CHECK-LABEL: @weights
// CHECK-NOT: tracelo.measure
func.func @weights(%x: tensor<8x512xf32>, %mask: tensor<8x512xi1>, %v: tensor<512x4xf32>) -> (tensor<8x4xf32>, tensor<8x512xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %hidden = stablehlo.constant dense<-1.0e30> : tensor<8x512xf32>
  %0 = stablehlo.select %mask, %x, %hidden : tensor<8x512xi1>, tensor<8x512xf32>
  %1 = stablehlo.reduce(%0 init: %least) applies stablehlo.maximum across dimensions = [1] : (tensor<8x512xf32>, tensor<f32>) -> tensor<8xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<8xf32>) -> tensor<8x512xf32>
  %3 = stablehlo.subtract %0, %2 : tensor<8x512xf32>
  %4 = stablehlo.exponential %3 : tensor<8x512xf32>
  %5 = stablehlo.reduce(%4 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<8x512xf32>, tensor<f32>) -> tensor<8xf32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0] : (tensor<8xf32>) -> tensor<8x512xf32>
  %7 = stablehlo.divide %4, %6 : tensor<8x512xf32>
  %8 = stablehlo.dot_general %7, %v, contracting_dims = [1] x [0] : (tensor<8x512xf32>, tensor<512x4xf32>) -> tensor<8x4xf32>
  return %8, %7 : tensor<8x4xf32>, tensor<8x512xf32>
}
