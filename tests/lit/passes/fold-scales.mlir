// RUN: tracelo opt %s --pass fold-scales | FileCheck %s

// The weights and the shift stay as they are.
// CHECK-LABEL: @main
// CHECK: [[PRODUCT:%[0-9]+]] = stablehlo.dot_general %arg0, %cst,
// CHECK: [[SHIFTED:%[0-9]+]] = stablehlo.subtract [[PRODUCT]]
// CHECK-NEXT: stablehlo.constant dense<[1.200000e+01, 4.000000e+00, 2.400000e+00]>
// CHECK-NEXT: [[SCALES:%[0-9]+]] = stablehlo.broadcast_in_dim
// CHECK-NEXT: [[SCALED:%[0-9]+]] = stablehlo.multiply [[SHIFTED]], [[SCALES]]
// CHECK-NEXT: return [[SCALED]]
func.func @main(%x: tensor<5x2xf32>) -> tensor<5x3xf32> {
  %w = stablehlo.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  %v = stablehlo.constant dense<[0.5, 1.5, 2.5]> : tensor<3xf32>
  %six = stablehlo.constant dense<6.0> : tensor<5x3xf32>
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<5x2xf32>, tensor<2x3xf32>) -> tensor<5x3xf32>
  %1 = stablehlo.broadcast_in_dim %v, dims = [1] : (tensor<3xf32>) -> tensor<5x3xf32>
  %2 = stablehlo.subtract %0, %1 : tensor<5x3xf32>
  %3 = stablehlo.divide %2, %1 : tensor<5x3xf32>
  %4 = stablehlo.multiply %3, %six : tensor<5x3xf32>
  return %4 : tensor<5x3xf32>
}

// The product of these scales overflows, though a small sum times one after the other does not.
// CHECK-LABEL: @huge
// CHECK-COUNT-2: stablehlo.multiply {{.*}} : tensor<5x3xf32>
func.func @huge(%x: tensor<5x2xf32>) -> tensor<5x3xf32> {
  %w = stablehlo.constant dense<[[1.0, 2.0, 3.0], [-4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  %scale = stablehlo.constant dense<1.0e25> : tensor<5x3xf32>
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<5x2xf32>, tensor<2x3xf32>) -> tensor<5x3xf32>
  %1 = stablehlo.multiply %0, %scale : tensor<5x3xf32>
  %2 = stablehlo.multiply %1, %scale : tensor<5x3xf32>
  return %2 : tensor<5x3xf32>
}
