// RUN: tracelo grad %s | FileCheck %s --check-prefix=GRAD
// RUN: tracelo vmap %s --size 5 | FileCheck %s --check-prefix=VMAP

// Only the float input and the float result have cotangents, and no zeros are built for the rest.
// GRAD-LABEL: @main(%arg0: tensor<3xf32>, %arg1: tensor<3xi32>, %arg2: tensor<3xf32>) -> tensor<3xf32>
// GRAD-NEXT: %[[SLOPE:.*]] = stablehlo.cosine %arg0
// GRAD-NEXT: %[[PRODUCT:.*]] = stablehlo.multiply %arg2, %[[SLOPE]]
// GRAD-NEXT: return %[[PRODUCT]]

// VMAP-LABEL: @main(%arg0: tensor<5x3xf32>, %arg1: tensor<5x3xi32>) -> (tensor<5x3xf32>, tensor<5x3xi32>)
// VMAP-NEXT: stablehlo.sine %arg0 : tensor<5x3xf32>
// VMAP-NEXT: stablehlo.reverse %arg1, dims = [1]
func.func @main(%x: tensor<3xf32>, %n: tensor<3xi32>) -> (tensor<3xf32>, tensor<3xi32>) {
  %y = stablehlo.sine %x : tensor<3xf32>
  %m = stablehlo.reverse %n, dims = [0] : tensor<3xi32>
  return %y, %m : tensor<3xf32>, tensor<3xi32>
}
