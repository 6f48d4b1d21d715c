// RUN: not tracelo test %s | FileCheck %s

// CHECK: FAILED {{.*}} @waits_in_vain
// CHECK-NEXT: no device is going to send
// CHECK: 1 passed, 1 failed

func.func private @gather(%x: tensor<1xi32>) -> tensor<2xi32> {
  %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 0 : i64, replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>} : (tensor<1xi32>) -> tensor<2xi32>
  return %0 : tensor<2xi32>
}

func.func private @idle() {
  return
}

func.func @gathers_in_the_order_of_the_group() {
  %a = stablehlo.constant dense<[3]> : tensor<1xi32>
  %b = stablehlo.constant dense<[4]> : tensor<1xi32>
  %0:2 = "interpreter.run_parallel"(%a, %b) {programs = [[@gather], [@gather]]} : (tensor<1xi32>, tensor<1xi32>) -> (tensor<2xi32>, tensor<2xi32>)
  check.expect_eq_const %0#0, dense<[4, 3]> : tensor<2xi32>
  check.expect_eq_const %0#1, dense<[4, 3]> : tensor<2xi32>
  return
}

func.func @waits_in_vain() {
  %a = stablehlo.constant dense<[3]> : tensor<1xi32>
  %0 = "interpreter.run_parallel"(%a) {programs = [[@gather], [@idle]]} : (tensor<1xi32>) -> tensor<2xi32>
  check.expect_eq_const %0, dense<3> : tensor<2xi32>
  return
}
