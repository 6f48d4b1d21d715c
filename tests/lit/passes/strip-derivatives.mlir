// RUN: tracelo opt %s --pass strip-derivatives | FileCheck %s --implicit-check-not=tracelo.

// CHECK-LABEL: @main
// CHECK-NEXT: %[[TANH:.*]] = stablehlo.tanh %arg0
// CHECK-NEXT: %[[SINE:.*]] = stablehlo.sine %[[TANH]]
// CHECK-NEXT: %[[PRODUCT:.*]] = stablehlo.multiply %[[SINE]], %arg0
// CHECK-NEXT: return %[[PRODUCT]]
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = "tracelo.custom_jvp"(%x) ({
  ^bb0(%a: tensor<f32>):
    %y = stablehlo.tanh %a : tensor<f32>
    stablehlo.return %y : tensor<f32>
  }, {
  ^bb0(%a: tensor<f32>, %y: tensor<f32>, %da: tensor<f32>):
    stablehlo.return %da : tensor<f32>
  }) : (tensor<f32>) -> tensor<f32>
  %1 = "tracelo.custom_vjp"(%0) ({
  ^bb0(%a: tensor<f32>):
    %y = stablehlo.sine %a : tensor<f32>
    stablehlo.return %y : tensor<f32>
  }, {
  ^bb0(%a: tensor<f32>):
    %y = stablehlo.sine %a : tensor<f32>
    stablehlo.return %y, %a : tensor<f32>, tensor<f32>
  }, {
  ^bb0(%kept: tensor<f32>, %dy: tensor<f32>):
    stablehlo.return %dy : tensor<f32>
  }) : (tensor<f32>) -> tensor<f32>
  %2 = "tracelo.checkpoint"() ({
    %fixed = "tracelo.stop_gradient"(%x) : (tensor<f32>) -> tensor<f32>
    %y = stablehlo.multiply %1, %fixed : tensor<f32>
    stablehlo.return %y : tensor<f32>
  }) : () -> tensor<f32>
  return %2 : tensor<f32>
}
