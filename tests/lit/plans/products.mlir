// RUN: tracelo dump %s --stage plan --entry large --remarks 2>&1 | FileCheck %s --check-prefix LARGE
// RUN: tracelo dump %s --stage plan --entry thin --remarks 2>&1 | FileCheck %s --check-prefix THIN
// RUN: tracelo dump %s --stage plan --entry attention --remarks 2>&1 | FileCheck %s --check-prefix ATTENTION
// RUN: tracelo dump %s --stage plan --entry scores --remarks 2>&1 | FileCheck %s --check-prefix SCORES

// The matrix routine reads a transposition through strides, so it is never stored.
// LARGE: gave stablehlo.dot_general to the matrix routine
// LARGE: arena
// LARGE-NOT: generated
// LARGE: library gemm(arg0, arg1): f32[64,96] transpose dot_general
// LARGE-NEXT: return
func.func @large(%x: tensor<64x128xf32>, %w: tensor<96x128xf32>) -> tensor<64x96xf32> {
  %0 = stablehlo.transpose %w, dims = [1, 0] : (tensor<96x128xf32>) -> tensor<128x96xf32>
  %1 = stablehlo.dot_general %x, %0, contracting_dims = [1] x [0] : (tensor<64x128xf32>, tensor<128x96xf32>) -> tensor<64x96xf32>
  return %1 : tensor<64x96xf32>
}

// A product with a vector is generated code, into which its operands fuse.
// THIN: build-nests declined: the product is generated code
// THIN: arena 0 bytes
// THIN-NEXT: generated kernel0(arg0, arg1): f32[96] abs dot_general
func.func @thin(%x: tensor<128xf32>, %w: tensor<128x96xf32>) -> tensor<96xf32> {
  %0 = stablehlo.abs %w : tensor<128x96xf32>
  %1 = stablehlo.dot_general %x, %0, contracting_dims = [0] x [0] : (tensor<128xf32>, tensor<128x96xf32>) -> tensor<96xf32>
  return %1 : tensor<96xf32>
}

// The scores exist only one block of rows at a time.
// ATTENTION: block-rows applied: computed 2048 rows in blocks of 128
// ATTENTION: arena
// ATTENTION-NOT: f32[2048,2048]
// ATTENTION: 16 iterations of {{.*}} side by side
// ATTENTION-NOT: f32[2048,2048]
// ATTENTION: f32[128,2048] exponential
// ATTENTION-NOT: f32[2048,2048]
func.func @attention(%q: tensor<2048x16xf32>, %k: tensor<2048x16xf32>, %v: tensor<2048x16xf32>) -> tensor<2048x16xf32> {
  %0 = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (tensor<2048x16xf32>, tensor<2048x16xf32>) -> tensor<2048x2048xf32>
  %1 = stablehlo.exponential %0 : tensor<2048x2048xf32>
  %2 = stablehlo.dot_general %1, %v, contracting_dims = [1] x [0] : (tensor<2048x2048xf32>, tensor<2048x16xf32>) -> tensor<2048x16xf32>
  return %2 : tensor<2048x16xf32>
}

// Scores that are a result cannot be computed in blocks.
// SCORES: block-rows declined: the f32[2048,2048] is stored whole: the function or a region needs all of it
// SCORES: library gemm(arg0, arg1): f32[2048,2048] dot_general
func.func @scores(%q: tensor<2048x16xf32>, %k: tensor<2048x16xf32>) -> tensor<2048x2048xf32> {
  %0 = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (tensor<2048x16xf32>, tensor<2048x16xf32>) -> tensor<2048x2048xf32>
  return %0 : tensor<2048x2048xf32>
}
