// RUN: tracelo opt %s --pass bind-weights | FileCheck %s

// Text has no captured arrays, so its weights stay parameters. Those of a traced module are in tests/suite/runtime/quantized.rs.
// CHECK: stablehlo.dot_general %arg0, %arg1
func.func @main(%x: tensor<8x64xf32>, %w: tensor<64x60xf32>) -> tensor<8x60xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<8x64xf32>, tensor<64x60xf32>) -> tensor<8x60xf32>
  return %0 : tensor<8x60xf32>
}
