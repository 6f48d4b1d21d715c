// RUN: tracelo opt %s --pass expand-custom-calls | FileCheck %s --implicit-check-not dce_sink

// CHECK-LABEL: @main
// CHECK-NEXT: %0 = stablehlo.custom_call @mine(%arg0) {called_computations = [@greater]}
// CHECK-NEXT: %1 = "stablehlo.sort"(%0)
// CHECK: %[[FIRST:.*]] = stablehlo.slice %1 [0:2]
// CHECK-NEXT: return %[[FIRST]]
func.func @main(%x: tensor<4xf32>, %least: tensor<f32>) -> tensor<2xf32> {
  %0 = stablehlo.custom_call @Sharding(%x) : (tensor<4xf32>) -> tensor<4xf32>
  stablehlo.custom_call @dce_sink(%0) {has_side_effect = true} : (tensor<4xf32>) -> ()
  %1 = stablehlo.custom_call @mine(%0) {called_computations = [@greater]} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = stablehlo.custom_call @ApproxTopK(%1, %least) {called_computations = [@greater],
    mhlo.backend_config = {reduction_dim = 0 : i64, top_k = 2 : i64}} : (tensor<4xf32>, tensor<f32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}

func.func private @greater(%a: tensor<f32>, %b: tensor<f32>) -> tensor<i1> {
  %0 = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
  return %0 : tensor<i1>
}
