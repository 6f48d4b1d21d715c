// RUN: tracelo opt %s --pass partition | FileCheck %s --implicit-check-not sdy.
// RUN: tracelo opt %s --pass propagate-shardings,insert-reshards,partition | FileCheck %s --implicit-check-not sdy.
// RUN: tracelo dump %s --stage partitioned --entry moves | FileCheck %s --check-prefix REPORT
// RUN: tracelo test %s | FileCheck %s --check-prefix TEST

sdy.mesh @mesh = <["a"=2, "b"=2]>

// CHECK-LABEL: @moves(%arg0: tensor<2x2xf32>) -> (tensor<4x1xf32>, tensor<4x2xf32>, tensor<2x2xf32>)
// CHECK-NEXT: "stablehlo.all_to_all"(%arg0){{.*}}dense<{{\[\[}}0, 2], [1, 3]]>
// CHECK-NEXT: "stablehlo.all_gather"(%arg0){{.*}}dense<{{\[\[}}0, 2], [1, 3]]>
// CHECK-NEXT: return
// REPORT: // collective at {{.*}}partition.mlir:[[@LINE+2]]:8: stablehlo.all_to_all, 16 bytes
func.func @moves(%x: tensor<4x2xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> (tensor<4x2xf32>, tensor<4x2xf32>, tensor<4x2xf32>) {
  %0 = sdy.reshard %x <@mesh, [{}, {"a"}]> : tensor<4x2xf32>
  %1 = sdy.reshard %x <@mesh, [{}, {}]> : tensor<4x2xf32>
  return %0, %1, %x : tensor<4x2xf32>, tensor<4x2xf32>, tensor<4x2xf32>
}

// The initial value counts once, not once for each device.
// CHECK-LABEL: @main
// CHECK: stablehlo.partition_id
// CHECK: stablehlo.reduce{{.*}}(tensor<2xi32>, tensor<i32>)
// CHECK-NEXT: "stablehlo.all_reduce"{{.*}}dense<{{\[\[}}0, 1, 2, 3]]>
// TEST: 1 passed, 0 failed
func.func @main() {
  %all = stablehlo.iota dim = 0 : tensor<8xi32>
  %x = sdy.sharding_constraint %all <@mesh, [{"b", "a"}]> : tensor<8xi32>
  %start = stablehlo.constant dense<100> : tensor<i32>
  %sum = stablehlo.reduce(%x init: %start) applies stablehlo.add across dimensions = [0] : (tensor<8xi32>, tensor<i32>) -> tensor<i32>
  check.expect_eq_const %sum, dense<128> : tensor<i32>
  return
}

// Each device counts only its own part, and a mesh of one device splits nothing.
// CHECK-LABEL: @counted
// CHECK-NOT: tensor<8xi32>
// CHECK: stablehlo.iota dim = 0 : tensor<4xi32>
// CHECK-NOT: tensor<8xi32>
func.func @counted() -> (tensor<8xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>}, tensor<i32>) {
  %all = stablehlo.iota dim = 0 : tensor<8xi32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %alone = sdy.sharding_constraint %one <mesh<["c"=1]>, []> : tensor<i32>
  return %all, %alone : tensor<8xi32>, tensor<i32>
}
