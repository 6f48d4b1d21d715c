// RUN: tracelo opt %s --pass lower-linalg | FileCheck %s
// RUN: tracelo opt %s --pass lower-linalg --pass expand-custom-calls --pass inline | FileCheck %s --check-prefix BACK

// CHECK-LABEL: @main
// CHECK-NEXT: stablehlo.composite "tracelo.lu" %arg0
// CHECK-NEXT: stablehlo.custom_call @lapack_ssyevd_ffi(%0#0)
// CHECK-SAME: backend_config = {mode = 86 : ui8, uplo = 76 : ui8}
// CHECK-SAME: operand_layouts = [dense<[1, 2, 0]> : tensor<3xindex>]
// CHECK: stablehlo.while
// BACK: routine = "getrf"
// BACK-NEXT: routine = "syevd V L"
func.func @main(%a: tensor<2x3x3xf32>) -> tensor<2x3xf32> {
  %0:3 = "tracelo.linalg"(%a) {routine = "getrf"} : (tensor<2x3x3xf32>) -> (tensor<2x3x3xf32>, tensor<2x3xi32>, tensor<2xi32>)
  %1:3 = "tracelo.linalg"(%0#0) {routine = "syevd V L"} : (tensor<2x3x3xf32>) -> (tensor<2x3x3xf32>, tensor<2x3xf32>, tensor<2xi32>)
  return %1#1 : tensor<2x3xf32>
}
