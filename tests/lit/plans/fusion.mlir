// RUN: tracelo dump %s --stage plan --entry chain --remarks 2>&1 | FileCheck %s --check-prefix CHAIN
// RUN: tracelo dump %s --stage plan --entry shared --remarks 2>&1 | FileCheck %s --check-prefix SHARED

// A chain of elementwise ops is one kernel, and needs no temporary.
// CHAIN: fusion.mlir:[[@LINE+6]]:8: fuse applied: fused stablehlo.add into stablehlo.tanh
// CHAIN: arena 0 bytes
// CHAIN-NEXT: generated kernel0(arg0, arg1): f32[8,16] broadcast_in_dim add tanh
// CHAIN-NEXT: return
func.func @chain(%x: tensor<8x16xf32>, %bias: tensor<16xf32>) -> tensor<8x16xf32> {
  %0 = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<16xf32>) -> tensor<8x16xf32>
  %1 = stablehlo.add %x, %0 : tensor<8x16xf32>
  %2 = stablehlo.tanh %1 : tensor<8x16xf32>
  return %2 : tensor<8x16xf32>
}

// Of two values with two readers each, the cheap one is computed twice and the costly one is stored.
// SHARED: fuse applied: fused stablehlo.negate
// SHARED: fusion.mlir:[[@LINE+6]]:8: fuse declined: stablehlo.exponential is stored: it is costly
// SHARED: [[STORED:tmp[0-9@]+]] = generated kernel0(arg0): f32[16,16] exponential
// SHARED-NEXT: (arg0, [[STORED]]): f32[16,16] negate add
// SHARED-NEXT: (arg0, [[STORED]]): f32[16,16] negate multiply
func.func @shared(%x: tensor<16x16xf32>) -> (tensor<16x16xf32>, tensor<16x16xf32>) {
  %0 = stablehlo.negate %x : tensor<16x16xf32>
  %1 = stablehlo.exponential %x : tensor<16x16xf32>
  %2 = stablehlo.add %0, %1 : tensor<16x16xf32>
  %3 = stablehlo.multiply %0, %1 : tensor<16x16xf32>
  return %2, %3 : tensor<16x16xf32>, tensor<16x16xf32>
}
