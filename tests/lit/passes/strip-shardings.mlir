// RUN: not tracelo opt %s --split-input-file --pass strip-shardings 2> %t | FileCheck %s --implicit-check-not sdy.
// RUN: FileCheck %s --check-prefix REFUSED < %t

sdy.mesh @mesh = <["a"=2]>

// CHECK-LABEL: @automatic(%arg0: tensor<4xf32>)
// CHECK-NEXT: %0 = stablehlo.tanh %arg0 :
// CHECK-NEXT: return %0
func.func @automatic(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>}) -> tensor<4xf32> {
  %0 = sdy.sharding_constraint %x <@mesh, [{}]> : tensor<4xf32>
  %1 = stablehlo.tanh %0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}]>]>} : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

sdy.mesh @mesh = <["a"=1]>

// CHECK-LABEL: @alone
// CHECK: stablehlo.constant dense<0> : tensor<ui32>
// CHECK-NEXT: %0 = stablehlo.add %arg0
// CHECK-NEXT: return %0
func.func @alone(%x: tensor<ui32>) -> tensor<ui32> {
  %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, []>] out_shardings=[<@mesh, []>] manual_axes={"a"} (%y: tensor<ui32>) {
    %1 = stablehlo.partition_id : tensor<ui32>
    %2 = stablehlo.add %y, %1 : tensor<ui32>
    %3 = "stablehlo.all_reduce"(%2) ({
    ^bb0(%a: tensor<ui32>, %b: tensor<ui32>):
      %sum = stablehlo.add %a, %b : tensor<ui32>
      stablehlo.return %sum : tensor<ui32>
    }) {replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<ui32>) -> tensor<ui32>
    sdy.return %3 : tensor<ui32>
  } : (tensor<ui32>) -> tensor<ui32>
  return %0 : tensor<ui32>
}

// -----

sdy.mesh @mesh = <["a"=2]>

func.func @several(%x: tensor<4xf32>) -> tensor<4xf32> {
  // REFUSED: [[#@LINE+1]]:{{[0-9]+}}: this manual computation is written for 2 devices
  %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"a"}]>] out_shardings=[<@mesh, [{"a"}]>] manual_axes={"a"} (%y: tensor<2xf32>) {
    sdy.return %y : tensor<2xf32>
  } : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
