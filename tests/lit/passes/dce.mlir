// RUN: tracelo opt %s --pass dce | FileCheck %s --implicit-check-not tanh --implicit-check-not @unused

// A value that only dead code in a region reads is dead too.
// CHECK-LABEL: @main
// CHECK: stablehlo.case
// CHECK: custom_call @log
// CHECK: func.func private @named_in_an_attribute
func.func @main(%x: tensor<f32>, %i: tensor<i32>) -> tensor<f32> {
  %0 = stablehlo.tanh %x : tensor<f32>
  %1 = "stablehlo.case"(%i) ({
    %2 = func.call @unused(%0) : (tensor<f32>) -> tensor<f32>
    stablehlo.return %x : tensor<f32>
  }) : (tensor<i32>) -> tensor<f32>
  stablehlo.custom_call @log(%x) {has_side_effect = true, called_computations = [@named_in_an_attribute]} : (tensor<f32>) -> ()
  return %1 : tensor<f32>
}

func.func private @unused(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}

func.func private @named_in_an_attribute() {
  return
}
