// RUN: tracelo opt %s --pass inline | FileCheck %s --implicit-check-not call --implicit-check-not private

// CHECK-LABEL: @main
// CHECK-NEXT: %0 = stablehlo.add %arg0, %arg0
// CHECK-NEXT: %1 = stablehlo.add %0, %0
// CHECK-NEXT: "stablehlo.case"
// CHECK-NEXT: %3 = stablehlo.add %1, %1
func.func @main(%x: tensor<4xf32>, %i: tensor<i32>) -> tensor<4xf32> {
  %0 = call @double(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = stablehlo.composite "my.double" %0 {decomposition = @double} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "stablehlo.case"(%i) ({
    %3 = func.call @double(%1) : (tensor<4xf32>) -> tensor<4xf32>
    stablehlo.return %3 : tensor<4xf32>
  }) : (tensor<i32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

func.func private @double(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.add %x, %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}
