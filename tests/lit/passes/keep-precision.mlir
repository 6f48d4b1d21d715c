// RUN: tracelo opt %s --pass keep-precision | FileCheck %s

func.func @main(%a: tensor<4x4xf32>, %h: tensor<4x4xbf16>, %x: tensor<1x4x2xf32>, %k: tensor<3x2x2xf32>)
    -> (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<1x2x2xf32>) {
  // CHECK: dot_general %arg0, %arg0, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST]
  %0 = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK: dot_general %arg0, %arg0, contracting_dims = [0] x [0], precision = [HIGHEST, HIGHEST]
  %1 = stablehlo.dot_general %a, %a, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  // A precision that the module has chosen stays, and narrow operands have nothing to lose.
  // CHECK: precision = [HIGH, HIGH]
  %2 = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1], precision = [HIGH, HIGH] : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK: dot_general %arg1, %arg1, contracting_dims = [1] x [0] :
  %3 = stablehlo.dot_general %h, %h, contracting_dims = [1] x [0] : (tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xf32>
  // CHECK: convolution{{.*}}precision HIGHEST>, #stablehlo<precision HIGHEST
  %4 = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x4x2xf32>, tensor<3x2x2xf32>) -> tensor<1x2x2xf32>
  return %0, %1, %2, %3, %4 : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, tensor<1x2x2xf32>
}
