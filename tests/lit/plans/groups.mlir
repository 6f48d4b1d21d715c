// RUN: tracelo dump %s --stage plan --entry large --remarks 2>&1 | FileCheck %s --check-prefix LARGE
// RUN: tracelo dump %s --stage plan --entry small --remarks 2>&1 | FileCheck %s --check-prefix SMALL

// The three kernels of a softmax run in turn on each block of rows, and their temporaries exist only for one block.
// LARGE: group applied: f32[256] reduce follows f32[256,512] exponential
// LARGE: 256 rows in blocks of {{[0-9]}}, on 2 of the threads
// LARGE-NEXT: local1 = {{.*}} exponential
// LARGE-NEXT: local2 = {{.*}} reduce
// LARGE-NEXT: out3 = {{.*}} divide
func.func @large(%x: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.exponential %x : tensor<256x512xf32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<256x512xf32>, tensor<f32>) -> tensor<256xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<256xf32>) -> tensor<256x512xf32>
  %3 = stablehlo.divide %0, %2 : tensor<256x512xf32>
  return %3 : tensor<256x512xf32>
}

// Arrays that fit the cache gain nothing from blocks or threads.
// SMALL: group declined: {{.*}}: their arrays stay in cache anyway
// SMALL: arena
// SMALL-NEXT: tmp1@0 = {{.*}} reduce
// SMALL-NEXT: out2 = {{.*}} sqrt
func.func @small(%x: tensor<4x32xf32>) -> tensor<4xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<4x32xf32>, tensor<f32>) -> tensor<4xf32>
  %1 = stablehlo.sqrt %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}
