// RUN: tracelo opt %s --split-input-file --locations | FileCheck %s
// RUN: tracelo opt %s --split-input-file --locations --generic | tracelo opt - --split-input-file --locations | FileCheck %s

// CHECK-LABEL: @aliases_and_locations
// CHECK: stablehlo.abs %arg0 {my.note = [1 : i8, "two"]} : tensor<2xf32> loc("jit(f)/abs"("model.py":7:3))
// CHECK: stablehlo.negate {{.*}}spellings.mlir":[[@LINE+6]]:8)
!vector = tensor<2xf32>
#note = [1 : i8, "two"]
#inner = loc("model.py":7:3 to :20)
func.func @aliases_and_locations(%x: !vector loc("x")) -> !vector {
  %0 = stablehlo.abs %x {my.note = #note} : !vector loc(#outer)
  %1 = stablehlo.negate %0 : !vector
  return %1 : !vector
}
#outer = loc("jit(f)/abs"(callsite(#inner at fused["a", unknown])))

// -----

// CHECK-LABEL: @constants
// CHECK: dense<[1.000000e+00, 2.000000e+00]> : tensor<2xf32>
// CHECK: dense<[1.000000e+00, 0x7F800000]> : tensor<2xf32>
// CHECK-COUNT-2: dense<[true, false, true]> : tensor<3xi1>
// CHECK: dense<[-1, 7]> : tensor<2xi4>
// CHECK: dense<1.0000001e+00> : tensor<1000000000xf32>
// CHECK: dense<> : tensor<0x3xf32>
func.func @constants() {
  %0 = stablehlo.constant dense_resource<blob> : tensor<2xf32>
  %1 = stablehlo.constant dense<"0x0000803F0000807F"> : tensor<2xf32>
  %2 = stablehlo.constant dense<"0x05"> : tensor<3xi1>
  %3 = stablehlo.constant dense<"0x010001"> : tensor<3xi1>
  %4 = arith.constant dense<"0x0F07"> : tensor<2xi4>
  %5 = chlo.constant dense<1.00000012> : tensor<1000000000xf32>
  %6 = stablehlo.constant dense<[]> : tensor<0x3xf32>
  return
}
{-# dialect_resources: { builtin: { blob: "0x040000000000803F00000040" } } #-}

// -----

// CHECK-LABEL: @older_ops
// CHECK: stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0]
// CHECK: stablehlo.broadcast_in_dim %arg1, dims = [1]
// CHECK: %2 = stablehlo.broadcast_in_dim %arg1, dims = [1]
// CHECK-NEXT: stablehlo.add %arg0, %2
// CHECK: dense<5.000000e-01> : tensor<3xf32>
func.func @older_ops(%m: tensor<2x3xf32>, %v: tensor<3xf32>) {
  %0 = stablehlo.dot %m, %v : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2xf32>
  %1 = stablehlo.broadcast %v, sizes = [2] : (tensor<3xf32>) -> tensor<2x3xf32>
  %2 = chlo.broadcast_add %m, %v : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  %3 = "chlo.constant_like"(%v) <{value = 0.5 : f32}> : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

// Names and strings stay text.
// CHECK: module @"a b" attributes {"x.\22}" = "\0A\1B\FF\\"}
// CHECK: func.func public @"f\22(){"
// CHECK: stablehlo.custom_call @"t\0A"()
module @"a b" attributes {"x.\"}" = "\n\1b\ff\\"} {
  func.func @"f\"(){"() {
    "stablehlo.custom_call"() {call_target_name = "t\n"} : () -> ()
    return
  }
}
