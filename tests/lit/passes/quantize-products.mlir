// RUN: tracelo opt %s --pass quantize-products | FileCheck %s

// A column's record has two scales and eight words of values.
// CHECK-LABEL: @main
// CHECK: [[PANELS:%[0-9]+]] = stablehlo.composite "tracelo.pack_panels" {{.*}} -> tensor<1x10x16xui32>
// CHECK-NEXT: stablehlo.composite "tracelo.quantized_dot" [[PANELS]], %arg0 {{.*}}group = 32{{.*}}values = "u4", zero = 8
func.func @main(%x: tensor<4x64xf32>) -> tensor<4x8xf32> {
  %bytes = stablehlo.constant dense<[-3, 1, 4, 1, -5, 9, 2, 6]> : tensor<8xi8>
  %spread = stablehlo.broadcast_in_dim %bytes, dims = [2] : (tensor<8xi8>) -> tensor<2x32x8xi8>
  %ramp = stablehlo.iota dim = 1 : tensor<2x32x8xi8>
  %sum = stablehlo.add %spread, %ramp : tensor<2x32x8xi8>
  %values = stablehlo.convert %sum : (tensor<2x32x8xi8>) -> tensor<2x32x8xi4>
  %floats = stablehlo.convert %values : (tensor<2x32x8xi4>) -> tensor<2x32x8xf32>
  %scales = stablehlo.constant dense<[0.5, 0.25]> : tensor<2xf32>
  %each = stablehlo.broadcast_in_dim %scales, dims = [0] : (tensor<2xf32>) -> tensor<2x32x8xf32>
  %decoded = stablehlo.multiply %floats, %each : tensor<2x32x8xf32>
  %weights = stablehlo.reshape %decoded : (tensor<2x32x8xf32>) -> tensor<64x8xf32>
  %0 = stablehlo.dot_general %x, %weights, contracting_dims = [1] x [0] : (tensor<4x64xf32>, tensor<64x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// CHECK-LABEL: @passed
// CHECK: stablehlo.dot_general
func.func @passed(%x: tensor<4x64xf32>, %bytes: tensor<64x8xi8>) -> tensor<4x8xf32> {
  %weights = stablehlo.convert %bytes : (tensor<64x8xi8>) -> tensor<64x8xf32>
  %0 = stablehlo.dot_general %x, %weights, contracting_dims = [1] x [0] : (tensor<4x64xf32>, tensor<64x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}
