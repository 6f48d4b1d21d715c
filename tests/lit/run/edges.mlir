// RUN: tracelo test %s
// RUN: tracelo test %s --engine interpreter

func.func @gather_by_batch_index_alone() {
  %x = stablehlo.constant dense<[7, 8]> : tensor<2xi32>
  %none = stablehlo.constant dense<> : tensor<2x3x0xi32>
  %0 = "stablehlo.gather"(%x, %none) {
    dimension_numbers = #stablehlo.gather<operand_batching_dims = [0], start_indices_batching_dims = [0], index_vector_dim = 2>,
    slice_sizes = array<i64: 1>
  } : (tensor<2xi32>, tensor<2x3x0xi32>) -> tensor<2x3xi32>
  check.expect_eq_const %0, dense<[[7, 7, 7], [8, 8, 8]]> : tensor<2x3xi32>
  return
}

func.func @no_mantissa_leaves_no_nan() {
  %nan = stablehlo.constant dense<0x7FC00000> : tensor<f32>
  %0 = stablehlo.reduce_precision %nan, format = e5m0 : tensor<f32>
  check.expect_eq_const %0, dense<0x7F800000> : tensor<f32>
  return
}
