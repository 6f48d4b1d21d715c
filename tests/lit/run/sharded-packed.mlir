// RUN: tracelo run %s | FileCheck %s
// RUN: tracelo opt %s --pass physicalize | FileCheck %s --check-prefix PHYSICAL
// RUN: tracelo dump %s --stage partitioned | FileCheck %s --check-prefix SPLIT --implicit-check-not all_gather

sdy.mesh @mesh = <["a"=2]>

// A packed result is returned as its parts, and the results after it keep their own shardings.
// CHECK: Array([0, 1, 2, 3], dtype=int32)
// CHECK-NEXT: Array(2.0, dtype=float32)
// CHECK-NEXT: Array([0, 2, 4, 6], dtype=int32)
// PHYSICAL: -> (tensor<4xi32> {sdy.sharding = {{[^}]*}}{"a"}]>}, tensor<f32>, tensor<4xi32> {sdy.sharding = {{[^}]*}}{"a"}]>})
// SPLIT: -> (tensor<2xi32>, tensor<f32>, tensor<2xi32>)
func.func @main() -> (tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>},
                      tensor<4xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>}) {
  %values = stablehlo.iota dim = 0 : tensor<4xi32>
  %scale = stablehlo.constant dense<2.0> : tensor<f32>
  %packed = "tracelo.pack"(%values, %scale) {dtype = "scaled"} : (tensor<4xi32>, tensor<f32>) -> tensor<4xf32>
  %doubled = "tracelo.fusible"(%packed) ({
  ^bb0(%x: tensor<4xf32>):
    %parts:2 = "tracelo.unpack"(%x) {dtype = "scaled"} : (tensor<4xf32>) -> (tensor<4xi32>, tensor<f32>)
    %sum = stablehlo.add %parts#0, %parts#0 : tensor<4xi32>
    stablehlo.return %sum : tensor<4xi32>
  }) {name = "double"} : (tensor<4xf32>) -> tensor<4xi32>
  return %packed, %doubled : tensor<4xf32>, tensor<4xi32>
}
