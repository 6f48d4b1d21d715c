// RUN: tracelo test %s | FileCheck %s
// RUN: tracelo test %s --engine interpreter | FileCheck %s
// CHECK: 2 passed, 0 failed

!narrow = !quant.uniform<i8:f32, 0.5:3>
!wide = !quant.uniform<i32:f32, 0.25:0>

// A broadcast copies the stored integers, also those that `f32` cannot hold.
func.func @broadcast_along_the_quantized_axis() {
  %x = stablehlo.constant dense<[[16777217, -16777219]]> : tensor<1x2xi32>
  %q = stablehlo.bitcast_convert %x : (tensor<1x2xi32>) -> tensor<1x2x!quant.uniform<i32:f32:0, {0.5:1}>>
  %b = stablehlo.broadcast_in_dim %q, dims = [1, 0] : (tensor<1x2x!quant.uniform<i32:f32:0, {0.5:1}>>) -> tensor<2x2x!quant.uniform<i32:f32:1, {0.5:1, 0.5:1}>>
  %i = stablehlo.bitcast_convert %b : (tensor<2x2x!quant.uniform<i32:f32:1, {0.5:1, 0.5:1}>>) -> tensor<2x2xi32>
  check.expect_eq_const %i, dense<[[16777217, 16777217], [-16777219, -16777219]]> : tensor<2x2xi32>
  return
}

// The source and the initial value are converted to the type of the region that sums them, where 121 fits.
func.func @select_and_scatter_in_a_wider_type() {
  %x = stablehlo.constant dense<[1.0, 5.0, 2.0]> : tensor<3xf32>
  %s = stablehlo.constant dense<60.0> : tensor<2xf32>
  %z = stablehlo.constant dense<1.0> : tensor<f32>
  %qx = stablehlo.uniform_quantize %x : (tensor<3xf32>) -> tensor<3x!narrow>
  %qs = stablehlo.uniform_quantize %s : (tensor<2xf32>) -> tensor<2x!narrow>
  %qz = stablehlo.uniform_quantize %z : (tensor<f32>) -> tensor<!narrow>
  %r = "stablehlo.select_and_scatter"(%qx, %qs, %qz) ({
  ^bb0(%a: tensor<!narrow>, %b: tensor<!narrow>):
    %c = stablehlo.compare GE, %a, %b : (tensor<!narrow>, tensor<!narrow>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  }, {
  ^bb0(%a: tensor<!wide>, %b: tensor<!wide>):
    %c = stablehlo.add %a, %b : tensor<!wide>
    stablehlo.return %c : tensor<!wide>
  }) {window_dimensions = array<i64: 2>} : (tensor<3x!narrow>, tensor<2x!narrow>, tensor<!narrow>) -> tensor<3x!wide>
  %f = stablehlo.uniform_dequantize %r : (tensor<3x!wide>) -> tensor<3xf32>
  check.expect_eq_const %f, dense<[1.0, 121.0, 1.0]> : tensor<3xf32>
  return
}
