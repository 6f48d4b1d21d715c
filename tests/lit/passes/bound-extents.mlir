// RUN: tracelo opt %s --pass bound-extents --max arg0_dim0=512 | FileCheck %s

// The padding of an elementwise op does not matter, and that of a reduction becomes its initial value.
// CHECK-LABEL: @main(%arg0: tensor<512x3xf32>) -> tensor<3xf32>
// CHECK: [[EXP:%[0-9]+]] = stablehlo.exponential %arg0 : tensor<512x3xf32>
// CHECK: [[FILLED:%[0-9]+]] = "tracelo.shift"([[EXP]], {{.*}}arg0_dim0
// CHECK: stablehlo.reduce([[FILLED]]
func.func @main(%x: tensor<?x3xf32>) -> tensor<3xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.exponential %x : tensor<?x3xf32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<?x3xf32>, tensor<f32>) -> tensor<3xf32>
  return %1 : tensor<3xf32>
}
