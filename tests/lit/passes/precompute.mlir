// RUN: tracelo opt %s --pass precompute | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %[[DOUBLED:.*]] = stablehlo.constant dense<[2.0{{.*}}, 4.0{{.*}}, 6.0{{.*}}]>
// CHECK-NEXT: stablehlo.multiply %arg0, %[[DOUBLED]]
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %w = stablehlo.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %0 = stablehlo.add %w, %w : tensor<3xf32>
  %1 = stablehlo.multiply %x, %0 : tensor<3xf32>
  return %1 : tensor<3xf32>
}

// A computation that meets no argument is the program itself.
// CHECK-LABEL: @alone
// CHECK: stablehlo.add
func.func @alone() -> tensor<3xf32> {
  %w = stablehlo.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %0 = stablehlo.add %w, %w : tensor<3xf32>
  return %0 : tensor<3xf32>
}
