// RUN: tracelo opt %s --pass cse | FileCheck %s

// CHECK-LABEL: @equal_regions_merge
// CHECK: %0 = stablehlo.reduce{{.*}}stablehlo.add
// CHECK-NEXT: %1 = stablehlo.reduce{{.*}}stablehlo.maximum
// CHECK-NEXT: return %0, %0, %1
func.func @equal_regions_merge(%x: tensor<4xf32>) -> (tensor<f32>, tensor<f32>, tensor<f32>) {
  %a = stablehlo.constant dense<0.0> : tensor<f32>
  %b = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %a) applies stablehlo.add across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  %1 = stablehlo.reduce(%x init: %b) applies stablehlo.add across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  %2 = stablehlo.reduce(%x init: %b) applies stablehlo.maximum across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  return %0, %1, %2 : tensor<f32>, tensor<f32>, tensor<f32>
}

// CHECK-LABEL: @signed_zeros_and_effects_stay
// CHECK: return %cst, %cst_0, %0, %1
func.func @signed_zeros_and_effects_stay() -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) {
  %a = stablehlo.constant dense<0.0> : tensor<f32>
  %b = stablehlo.constant dense<-0.0> : tensor<f32>
  %0 = stablehlo.custom_call @next() {has_side_effect = true} : () -> tensor<f32>
  %1 = stablehlo.custom_call @next() {has_side_effect = true} : () -> tensor<f32>
  return %a, %b, %0, %1 : tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>
}
