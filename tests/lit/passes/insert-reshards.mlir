// RUN: tracelo opt %s --pass propagate-shardings,insert-reshards | FileCheck %s --implicit-check-not sharding_constraint

sdy.mesh @mesh = <["a"=2]>

// CHECK-LABEL: @conflict
// CHECK-NEXT: %0 = sdy.reshard %arg1 <@mesh, [{"a"}, {}]>
// CHECK-NEXT: %1 = stablehlo.add %arg0, %0
// CHECK-NEXT: %2 = stablehlo.multiply %1, %0
// CHECK-NEXT: return %2
func.func @conflict(%x: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>},
                    %y: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"a"}]>}) -> tensor<4x4xf32> {
  %0 = stablehlo.add %x, %y : tensor<4x4xf32>
  %1 = stablehlo.multiply %0, %y : tensor<4x4xf32>
  %2 = sdy.sharding_constraint %1 <@mesh, [{"a"}, {}]> : tensor<4x4xf32>
  return %2 : tensor<4x4xf32>
}

// CHECK-LABEL: @needs_the_whole_axis
// CHECK-NEXT: %0 = sdy.reshard %arg0 <@mesh, [{}]>
// CHECK-NEXT: %1 = stablehlo.reverse %0, dims = [0] : tensor<4xf32>
// CHECK-NEXT: %2 = sdy.reshard %1 <@mesh, [{"a"}]>
func.func @needs_the_whole_axis(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>})
    -> (tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>}) {
  %0 = stablehlo.reverse %x, dims = [0] : tensor<4xf32>
  return %0 : tensor<4xf32>
}
