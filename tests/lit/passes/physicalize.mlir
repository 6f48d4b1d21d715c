// RUN: not tracelo opt %s --split-input-file --pass physicalize 2>%t | FileCheck %s --implicit-check-not=pack
// RUN: FileCheck %s --check-prefix=ERROR < %t

// CHECK: %[[LOOP:.*]]:2 = stablehlo.while(%{{.*}} = %arg0, %{{.*}} = %arg1) : tensor<4xi8>, tensor<f32>
// CHECK: "stablehlo.if"
// CHECK: (tensor<i1>) -> (tensor<4xi8>, tensor<f32>)
// CHECK: "tracelo.fusible"(%[[LOOP]]#0, %[[LOOP]]#1)
// CHECK-NEXT: ^bb0(%{{.*}}: tensor<4xi8>, %[[SCALE:.*]]: tensor<f32>)
// CHECK-NEXT: stablehlo.return %[[SCALE]]
func.func @main(%q: tensor<4xi8>, %s: tensor<f32>, %go: tensor<i1>) -> tensor<f32> {
  %w = "tracelo.pack"(%q, %s) {dtype = "int8"} : (tensor<4xi8>, tensor<f32>) -> tensor<4xf32>
  %v = stablehlo.while(%c = %w) : tensor<4xf32> cond {
    stablehlo.return %go : tensor<i1>
  } do {
    %n = "stablehlo.if"(%go) ({ stablehlo.return %c : tensor<4xf32> }, { stablehlo.return %w : tensor<4xf32> }) : (tensor<i1>) -> tensor<4xf32>
    stablehlo.return %n : tensor<4xf32>
  }
  %0 = "tracelo.fusible"(%v) ({
  ^bb0(%a: tensor<4xf32>):
    %p:2 = "tracelo.unpack"(%a) {dtype = "int8"} : (tensor<4xf32>) -> (tensor<4xi8>, tensor<f32>)
    stablehlo.return %p#1 : tensor<f32>
  }) {name = "kernel"} : (tensor<4xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// The rule of a shipped dtype, in a branch: the product is scaled once, after it is summed.
// CHECK: "stablehlo.if"
// CHECK: stablehlo.convert %arg1
// CHECK: %[[SUM:.*]] = stablehlo.dot_general %arg0
// CHECK: stablehlo.multiply %[[SUM]]
func.func @main(%x: tensor<4xf32>, %q: tensor<4x4xi8>, %s: tensor<1x4xf32>, %go: tensor<i1>) -> tensor<4xf32> {
  %w = "tracelo.pack"(%q, %s) {dtype = "int8_channels"} : (tensor<4x4xi8>, tensor<1x4xf32>) -> tensor<4x4xf32>
  %y = "stablehlo.if"(%go) ({
    %0 = stablehlo.dot_general %x, %w, contracting_dims = [0] x [0] : (tensor<4xf32>, tensor<4x4xf32>) -> tensor<4xf32>
    stablehlo.return %0 : tensor<4xf32>
  }, { stablehlo.return %x : tensor<4xf32> }) : (tensor<i1>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @main(%q: tensor<i8>) {
  %w = "tracelo.pack"(%q) {dtype = "int8"} : (tensor<i8>) -> tensor<f32>
  // ERROR: :[[@LINE+1]]:{{.*}}"int8" has no rule for stablehlo.sine
  %y = stablehlo.sine %w : tensor<f32>
  return
}

// -----

func.func @main(%x: tensor<f32>) {
  // ERROR: :[[@LINE+1]]:{{.*}}an ordinary dtype
  %q = "tracelo.unpack"(%x) {dtype = "int8"} : (tensor<f32>) -> tensor<i8>
  return
}
