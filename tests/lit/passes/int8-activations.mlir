// RUN: tracelo opt %s --pass int8-activations | FileCheck %s
// RUN: tracelo opt %s --pass int8-activations,quantize-products | FileCheck %s --check-prefix=PRODUCT

// The input is rounded in the groups that the weights have.
// CHECK: stablehlo.reduce{{.*}}maximum{{.*}} -> tensor<4x2xf32>
// CHECK: stablehlo.round_nearest_even
// CHECK-NEXT: stablehlo.convert {{.*}} -> tensor<4x2x32xi8>
// PRODUCT: "tracelo.quantized_dot" {{.*}} (tensor<1x10x16xui32>, tensor<4x64xi8>, tensor<4x2xf32>) -> tensor<4x8xf32>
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
