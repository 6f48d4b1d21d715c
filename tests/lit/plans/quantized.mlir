// RUN: tracelo dump %s --stage plan | FileCheck %s

// Weights of a quantized type go to the one routine, with floats and with integers that have a zero point. Neither product is
// followed by more than one kernel, which has the bias, the activation function and the next quantization.
// CHECK: library quantized gemm{{.*}} f32[4,8]
// CHECK: library quantized gemm{{.*}} i32[4,8]
// CHECK-NEXT: generated {{.*}} u8[4,8]
// CHECK-NEXT: return
!weights = tensor<64x8x!quant.uniform<i8:f32:1, {0.5:-3, 0.5:1, 0.25, 1.0:7, 0.5, 0.5:2, 2.0, 0.5:-9}>>
!inputs = tensor<4x64x!quant.uniform<u8:f32, 0.25:100>>
!outputs = tensor<4x8x!quant.uniform<u8:f32, 2.0:7>>
func.func @main(%x: tensor<4x64xf32>, %q: !inputs, %bias: tensor<4x8xf32>) -> (tensor<4x8xf32>, !outputs) {
  %row = stablehlo.constant dense<[3, -1, 4, 1, -5, 9, 2, 6]> : tensor<8xi8>
  %rows = stablehlo.broadcast_in_dim %row, dims = [1] : (tensor<8xi8>) -> tensor<64x8xi8>
  %ramp = stablehlo.iota dim = 0 : tensor<64x8xi8>
  %bytes = stablehlo.add %rows, %ramp : tensor<64x8xi8>
  %w = stablehlo.bitcast_convert %bytes : (tensor<64x8xi8>) -> !weights
  %floats = stablehlo.uniform_dequantize %w : (!weights) -> tensor<64x8xf32>
  %0 = stablehlo.dot_general %x, %floats, contracting_dims = [1] x [0] : (tensor<4x64xf32>, tensor<64x8xf32>) -> tensor<4x8xf32>
  %1 = stablehlo.dot_general %q, %w, contracting_dims = [1] x [0] : (!inputs, !weights) -> !outputs
  %2 = stablehlo.uniform_dequantize %1 : (!outputs) -> tensor<4x8xf32>
  %3 = stablehlo.add %2, %bias : tensor<4x8xf32>
  %4 = stablehlo.tanh %3 : tensor<4x8xf32>
  %5 = stablehlo.uniform_quantize %4 : (tensor<4x8xf32>) -> !outputs
  return %0, %5 : tensor<4x8xf32>, !outputs
}
