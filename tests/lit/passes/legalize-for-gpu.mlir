// RUN: tracelo opt %s --pass legalize-for-gpu > %t
// RUN: FileCheck %s < %t
// RUN: tracelo test %t

// CHECK-LABEL: @the_last_update_wins
// CHECK: stablehlo.maximum
// CHECK: stablehlo.gather
// CHECK: %[[LAST:.*]] = stablehlo.select
// CHECK: "stablehlo.scatter"(%{{.*}}, %[[LAST]],
func.func @the_last_update_wins() {
  %x = stablehlo.constant dense<[[1, 2], [3, 4], [5, 6]]> : tensor<3x2xi32>
  %places = stablehlo.constant dense<[2, 0, 2, 3, 0, 9]> : tensor<6xui32>
  %updates = stablehlo.constant dense<[[10, 11], [12, 13], [14, 15], [16, 17], [18, 19], [20, 21]]> : tensor<6x2xi32>
  %0 = "stablehlo.scatter"(%x, %places, %updates) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%old: tensor<i32>, %new: tensor<i32>):
    stablehlo.return %new : tensor<i32>
  }) : (tensor<3x2xi32>, tensor<6xui32>, tensor<6x2xi32>) -> tensor<3x2xi32>
  check.expect_eq_const %0, dense<[[18, 19], [3, 4], [14, 15]]> : tensor<3x2xi32>
  return
}

// CHECK-LABEL: @windows_overlap
// CHECK: stablehlo.maximum
// CHECK: stablehlo.gather
// CHECK: "stablehlo.scatter"{{.*}}
// CHECK: tensor<4x1xi32>) -> tensor<5x1xi32>
func.func @windows_overlap() {
  %x = stablehlo.constant dense<0> : tensor<4xi32>
  %places = stablehlo.constant dense<[[1], [0]]> : tensor<2x1xi32>
  %updates = stablehlo.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %0 = "stablehlo.scatter"(%x, %places, %updates) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%old: tensor<i32>, %new: tensor<i32>):
    stablehlo.return %new : tensor<i32>
  }) : (tensor<4xi32>, tensor<2x1xi32>, tensor<2x2xi32>) -> tensor<4xi32>
  check.expect_eq_const %0, dense<[3, 4, 2, 0]> : tensor<4xi32>
  return
}

// CHECK-LABEL: @complex_convolution
// CHECK-COUNT-4: stablehlo.convolution{{.*}}-> tensor<1x1x1xf32>
func.func @complex_convolution() {
  %x = stablehlo.constant dense<[[[(1.0, 2.0)], [(0.0, 1.0)]]]> : tensor<1x2x1xcomplex<f32>>
  %w = stablehlo.constant dense<[[[(3.0, 4.0)]], [[(0.0, 2.0)]]]> : tensor<2x1x1xcomplex<f32>>
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x2x1xcomplex<f32>>, tensor<2x1x1xcomplex<f32>>) -> tensor<1x1x1xcomplex<f32>>
  check.expect_eq_const %0, dense<(-7.0, 10.0)> : tensor<1x1x1xcomplex<f32>>
  return
}

// CHECK-LABEL: @magnitudes_of_integers
// CHECK: %[[ABS:.*]] = stablehlo.abs
// CHECK: %[[KEPT:.*]] = stablehlo.optimization_barrier %[[ABS]]
// CHECK: stablehlo.maximum %[[KEPT]]
func.func @magnitudes_of_integers() {
  %x = stablehlo.constant dense<[-3, 1]> : tensor<2xi32>
  %y = stablehlo.constant dense<2> : tensor<2xi32>
  %0 = stablehlo.abs %x : tensor<2xi32>
  %1 = stablehlo.maximum %0, %y : tensor<2xi32>
  check.expect_eq_const %1, dense<[3, 2]> : tensor<2xi32>
  return
}
