// RUN: tracelo opt %s --pass hoist-invariants | FileCheck %s

// The transposition leaves, with what it reads, and so does the cosine. What is larger than its operands stays.
// CHECK: stablehlo.sine %arg1
// CHECK-NEXT: stablehlo.transpose
// CHECK-NEXT: stablehlo.cosine
// CHECK: stablehlo.while
// CHECK-NOT: stablehlo.transpose
// CHECK: stablehlo.convert
func.func @main(%x: tensor<4x4xf32>, %w: tensor<4x4xf32>, %narrow: tensor<4x4xbf16>) -> tensor<4x4xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<4x4xf32>
  cond {
    %count = stablehlo.constant dense<100> : tensor<i32>
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %1 = stablehlo.sine %w : tensor<4x4xf32>
    %2 = stablehlo.transpose %1, dims = [1, 0] : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %3 = stablehlo.cosine %w : tensor<4x4xf32>
    %4 = stablehlo.clamp %2, %y, %3 : tensor<4x4xf32>
    %5 = stablehlo.convert %narrow : (tensor<4x4xbf16>) -> tensor<4x4xf32>
    %6 = stablehlo.add %4, %5 : tensor<4x4xf32>
    stablehlo.return %next, %6 : tensor<i32>, tensor<4x4xf32>
  }
  return %0#1 : tensor<4x4xf32>
}
