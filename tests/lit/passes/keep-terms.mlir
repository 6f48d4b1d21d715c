// RUN: tracelo opt %s --pass keep-terms,dce | FileCheck %s --implicit-check-not tracelo.terms
// RUN: sed 's/"0, 1"/"0, 2"/' %s | not tracelo opt - --pass keep-terms 2>&1 | FileCheck %s --check-prefix ERROR
// ERROR: must be on an array, and list each device once

// CHECK-LABEL: @passed_on
// CHECK-NEXT: %[[TERM:.*]] = stablehlo.reshape %arg0
// CHECK-NEXT: return %[[TERM]]
func.func @passed_on(%x: tensor<2xf32> {tracelo.terms = "0 1"}) -> (tensor<1x2xf32> {tracelo.terms = "1 0"}) {
  %0 = stablehlo.reshape %x : (tensor<2xf32>) -> tensor<1x2xf32>
  return %0 : tensor<1x2xf32>
}

// A square of a sum has no terms, so the first device gets all of it.
// CHECK-LABEL: @squared
// CHECK-NEXT: %[[SUM:.*]] = "stablehlo.all_reduce"(%arg0)
// CHECK: %[[SQUARE:.*]] = stablehlo.multiply %[[SUM]], %[[SUM]]
// CHECK: stablehlo.select %{{.*}}, %[[SQUARE]],
func.func @squared(%x: tensor<2xf32> {tracelo.terms = "0 1"}) -> (tensor<2xf32> {tracelo.terms = "0 1"}) {
  %0 = stablehlo.multiply %x, %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: @other_groups
// CHECK-NEXT: stablehlo.all_reduce
func.func @other_groups(%x: tensor<2xf32> {tracelo.terms = "0 1"}) -> (tensor<2xf32> {tracelo.terms = "0, 1"}) {
  return %x : tensor<2xf32>
}

// CHECK-LABEL: @taken_apart
// CHECK-NEXT: return %arg0
func.func @taken_apart(%x: tensor<2xf32> {tracelo.terms = "0 1"}, %is_first: tensor<i1>) -> tensor<2xf32> {
  %zeros = stablehlo.constant dense<0.0> : tensor<2xf32>
  %0 = stablehlo.select %is_first, %x, %zeros {tracelo.terms = "0 1"} : tensor<i1>, tensor<2xf32>
  return %0 : tensor<2xf32>
}
