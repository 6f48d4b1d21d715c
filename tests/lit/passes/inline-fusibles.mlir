// RUN: not tracelo opt %s --split-input-file --pass inline-fusibles 2>%t | FileCheck %s --implicit-check-not=tracelo.
// RUN: FileCheck %s --check-prefix=ERROR < %t

// CHECK: %[[Y:.*]] = stablehlo.tanh %arg0
// CHECK-NEXT: return %[[Y]]
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = "tracelo.fusible"(%x) ({
  ^bb0(%a: tensor<f32>):
    %y = stablehlo.tanh %a : tensor<f32>
    stablehlo.return %y : tensor<f32>
  }) {name = "kernel"} : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

func.func @main(%x: tensor<f32>) {
  // ERROR: :[[@LINE+1]]:{{.*}}must take (f32[])
  "tracelo.fusible"(%x) ({ stablehlo.return }) {name = "kernel"} : (tensor<f32>) -> ()
  return
}

// -----

// CHECK-LABEL: @fused
// CHECK-NEXT: %[[SUM:.*]] = stablehlo.add %arg0, %arg0
// CHECK-NEXT: return %[[SUM]]
func.func @fused(%x: tensor<f32>) -> tensor<f32> {
  %0 = "tracelo.fused"() ({
    %y = stablehlo.add %x, %x : tensor<f32>
    stablehlo.return %y : tensor<f32>
  }, {
    %two = stablehlo.constant dense<2.0> : tensor<f32>
    %y = stablehlo.multiply %two, %x : tensor<f32>
    stablehlo.return %y : tensor<f32>
  }) : () -> tensor<f32>
  return %0 : tensor<f32>
}
