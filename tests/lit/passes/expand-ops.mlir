// RUN: tracelo opt %s --pass expand-ops,dce | FileCheck %s

// CHECK-LABEL: @sort
// CHECK: chlo.top_k
// CHECK: stablehlo.gather
// CHECK-NOT: stablehlo.sort
func.func @sort(%x: tensor<40xf32>) -> tensor<40xf32> {
  %0 = "stablehlo.sort"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %1 = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  }) {dimension = 0 : i64} : (tensor<40xf32>) -> tensor<40xf32>
  return %0 : tensor<40xf32>
}

// CHECK-LABEL: @short_sort
// CHECK-NOT: chlo.top_k
// CHECK-COUNT-2: stablehlo.reduce{{.*}}tensor<4x4xi32>
// CHECK: stablehlo.gather
// CHECK-NOT: stablehlo.sort
func.func @short_sort(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "stablehlo.sort"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %1 = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  }) {dimension = 0 : i64} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// The four phases have two taps each, and become the features of one convolution.
// CHECK-LABEL: @transposed_convolution
// CHECK: stablehlo.convolution{{.*}}tensor<2x4x8xf32>) -> tensor<1x11x8xf32>
// CHECK-NOT: stablehlo.convolution
func.func @transposed_convolution(%x: tensor<1x10x4xf32>, %k: tensor<8x4x2xf32>) -> tensor<1x44x2xf32> {
  %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[7, 7]], lhs_dilate = [4]}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x10x4xf32>, tensor<8x4x2xf32>) -> tensor<1x44x2xf32>
  return %0 : tensor<1x44x2xf32>
}

// CHECK-LABEL: @few_features
// CHECK: stablehlo.dot_general{{.*}} -> tensor<3x2x1x50xf32>
// CHECK-COUNT-2: stablehlo.add
// CHECK-NOT: stablehlo.convolution
func.func @few_features(%x: tensor<1x50x16xf32>, %k: tensor<3x16x2xf32>) -> tensor<1x48x2xf32> {
  %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x50x16xf32>, tensor<3x16x2xf32>) -> tensor<1x48x2xf32>
  return %0 : tensor<1x48x2xf32>
}

// CHECK-LABEL: @complex_product
// CHECK-COUNT-4: stablehlo.dot_general {{.*}} -> tensor<4x4xf32>
// CHECK: stablehlo.complex
func.func @complex_product(%x: tensor<4x4xcomplex<f32>>) -> tensor<4x4xcomplex<f32>> {
  %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
    : (tensor<4x4xcomplex<f32>>, tensor<4x4xcomplex<f32>>) -> tensor<4x4xcomplex<f32>>
  return %0 : tensor<4x4xcomplex<f32>>
}

// CHECK-LABEL: @running_total
// CHECK-NOT: stablehlo.pad{{.*}}7xf32
// CHECK: "stablehlo.reduce_window"{{.*}}padding = dense<{{\[\[}}3, 0]]>
func.func @running_total(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.pad %x, %zero, low = [3], high = [0], interior = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<7xf32>
  %1 = "stablehlo.reduce_window"(%0, %zero) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %2 = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %2 : tensor<f32>
  }) {window_dimensions = array<i64: 4>} : (tensor<7xf32>, tensor<f32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @random_bits
// CHECK-NOT: rng_bit_generator
// CHECK: stablehlo.iota dim = 0 : tensor<2x2xui64>
// CHECK: stablehlo.bitcast_convert {{.*}} -> tensor<2x2x2xui32>
// CHECK-NOT: rng_bit_generator
func.func @random_bits(%state: tensor<2xui64>) -> (tensor<2xui64>, tensor<7xui32>) {
  %next, %bits = stablehlo.rng_bit_generator %state, algorithm = PHILOX : (tensor<2xui64>) -> (tensor<2xui64>, tensor<7xui32>)
  return %next, %bits : tensor<2xui64>, tensor<7xui32>
}

// CHECK-LABEL: @nibbles
// CHECK: stablehlo.shift_right_logical {{.*}} tensor<3x2xui8>
// CHECK: stablehlo.bitcast_convert {{.*}} (tensor<3x2xui4>) -> tensor<3x2xi4>
func.func @nibbles(%x: tensor<3xui8>) -> tensor<3x2xi4> {
  %0 = stablehlo.bitcast_convert %x : (tensor<3xui8>) -> tensor<3x2xi4>
  return %0 : tensor<3x2xi4>
}

// CHECK-LABEL: @promoting_scatter
// CHECK: "stablehlo.scatter"
// CHECK: (tensor<4xi32>, tensor<2x1xi32>, tensor<2xi32>) -> tensor<4xi32>
func.func @promoting_scatter(%x: tensor<4xi8>, %at: tensor<2x1xi32>, %new: tensor<2xi8>) -> tensor<4xi32> {
  %0 = "stablehlo.scatter"(%x, %at, %new) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %1 = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %1 : tensor<i32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
    : (tensor<4xi8>, tensor<2x1xi32>, tensor<2xi8>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// CHECK-LABEL: @start_of_a_sort
// CHECK: chlo.top_k{{.*}}k = 3
func.func @start_of_a_sort(%x: tensor<40xf32>) -> tensor<2xf32> {
  %0 = "stablehlo.sort"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %1 = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  }) {dimension = 0 : i64} : (tensor<40xf32>) -> tensor<40xf32>
  %2 = stablehlo.slice %0 [1:3] : (tensor<40xf32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}
