// RUN: tracelo opt %s --pass propagate-shardings | FileCheck %s

sdy.mesh @grid = <["a"=2, "b"=2]>

// CHECK-LABEL: @both_ways
// CHECK-SAME: %arg1: tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"b"}]>}
// CHECK-SAME: -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {"b"}]>})
// CHECK-NEXT: dot_general{{.*}}[<@mesh, [{"a"}, {"b"}]>]
func.func @both_ways(%x: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@grid, [{"a"}, {}]>}, %w: tensor<4x8xf32>)
    -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@grid, [{?}, {"b"}]>}) {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<8x4xf32>, tensor<4x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// Only as many axes pass a reshape as divide both extents.
// CHECK-LABEL: @reshape
// CHECK-NEXT: stablehlo.reshape{{.*}}[<@mesh, [{}, {"a"}, {}]>]
func.func @reshape(%x: tensor<12xf32> {sdy.sharding = #sdy.sharding<@grid, [{"a", "b"}]>}) -> tensor<1x6x2xf32> {
  %0 = stablehlo.reshape %x : (tensor<12xf32>) -> tensor<1x6x2xf32>
  return %0 : tensor<1x6x2xf32>
}

// A constraint reaches out of a loop, but not back through a reshard.
// CHECK-LABEL: @loop
// CHECK-SAME: %arg0: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>}
// CHECK: stablehlo.while{{.*}}[<@mesh, [{"b"}]>]
func.func @loop(%x: tensor<4xf32>, %go: tensor<i1>) -> tensor<4xf32> {
  %0 = sdy.reshard %x <@grid, [{?}]> : tensor<4xf32>
  %1 = stablehlo.while(%y = %0) : tensor<4xf32> cond {
    stablehlo.return %go : tensor<i1>
  } do {
    %2 = sdy.sharding_constraint %y <@grid, [{"b"}]> : tensor<4xf32>
    stablehlo.return %2 : tensor<4xf32>
  }
  return %1 : tensor<4xf32>
}
