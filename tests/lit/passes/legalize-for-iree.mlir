// RUN: tracelo opt %s --split-input-file --pass legalize-for-iree | FileCheck %s --implicit-check-not stablehlo.fft \
// RUN:   --implicit-check-not select_and_scatter --implicit-check-not cbrt --implicit-check-not log_plus_one

// CHECK-LABEL: @gather
// CHECK: %[[LAST:.*]] = stablehlo.constant dense<3> : tensor<2x1xi64>
// CHECK: %[[INSIDE:.*]] = stablehlo.clamp %{{.*}}, %{{.*}}, %[[LAST]]
// CHECK: "stablehlo.gather"(%arg0, %[[INSIDE]])
func.func @gather(%x: tensor<5xf32>, %i: tensor<2xi8>) -> tensor<2x2xf32> {
  %0 = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 2>, dimension_numbers =
    #stablehlo.gather<offset_dims = [1], start_index_map = [0], index_vector_dim = 1>} : (tensor<5xf32>, tensor<2xi8>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}

// -----

// The last axis stays whole, the first two become 6 rows, and a seventh takes what is out of bounds.
// CHECK-LABEL: @scatter
// CHECK: stablehlo.constant dense<6> : tensor<5x2x1xi64>
// CHECK: %[[ALL:.*]] = "stablehlo.scatter"
// CHECK: (tensor<7x4xf32>, tensor<10x1xi32>, tensor<10x4xf32>) -> tensor<7x4xf32>
// CHECK: stablehlo.slice %[[ALL]] [0:6, 0:4]
func.func @scatter(%x: tensor<2x3x4xf32>, %i: tensor<5xi32>, %u: tensor<2x5x4xf32>) -> tensor<2x3x4xf32> {
  %0 = "stablehlo.scatter"(%x, %i, %u) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    stablehlo.return %b : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 2], inserted_window_dims = [1],
    scatter_dims_to_operand_dims = [1], index_vector_dim = 1>} : (tensor<2x3x4xf32>, tensor<5xi32>, tensor<2x5x4xf32>) -> tensor<2x3x4xf32>
  return %0 : tensor<2x3x4xf32>
}

// -----

// A transform of 1,024 is two of 32.
// CHECK-LABEL: @fourier
// CHECK-COUNT-2: stablehlo.dot_general {{.*}} (tensor<1x32x32xcomplex<f32>>, tensor<32x32xcomplex<f32>>)
// CHECK-NOT: dot_general
// CHECK: stablehlo.slice %{{.*}} [0:513]
func.func @fourier(%x: tensor<1024xf32>) -> tensor<513xcomplex<f32>> {
  %0 = stablehlo.fft %x, type = RFFT, length = [1024] : (tensor<1024xf32>) -> tensor<513xcomplex<f32>>
  return %0 : tensor<513xcomplex<f32>>
}

// -----

// CHECK-LABEL: @functions
// CHECK: stablehlo.power
// CHECK: stablehlo.log %
// CHECK: stablehlo.exponential_minus_one %arg1
func.func @functions(%x: tensor<f64>, %y: tensor<f32>) -> (tensor<f64>, tensor<f32>) {
  %0 = stablehlo.cbrt %x : tensor<f64>
  %1 = stablehlo.log_plus_one %0 : tensor<f64>
  %2 = stablehlo.exponential_minus_one %y : tensor<f32>
  return %1, %2 : tensor<f64>, tensor<f32>
}

// -----

// The first update waits for the slice that it writes. The second could overtake the negation, so it gets a copy.
// CHECK-LABEL: @updates
// CHECK: %[[FIRST:.*]] = stablehlo.dynamic_update_slice %arg0,
// CHECK: %[[COPY:.*]] = stablehlo.select %{{.*}}, %[[FIRST]],
// CHECK-NEXT: stablehlo.dynamic_update_slice %[[COPY]],
func.func @updates(%x: tensor<4xf32>, %i: tensor<i32>, %j: tensor<i32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %old = stablehlo.dynamic_slice %x, %i, sizes = [1] : (tensor<4xf32>, tensor<i32>) -> tensor<1xf32>
  %0 = stablehlo.dynamic_update_slice %x, %old, %j : (tensor<4xf32>, tensor<1xf32>, tensor<i32>) -> tensor<4xf32>
  %1 = stablehlo.negate %0 : tensor<4xf32>
  %2 = stablehlo.dynamic_update_slice %0, %old, %i : (tensor<4xf32>, tensor<1xf32>, tensor<i32>) -> tensor<4xf32>
  return %1, %2 : tensor<4xf32>, tensor<4xf32>
}
