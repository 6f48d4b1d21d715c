// RUN: tracelo opt %s --pass call-lapack | FileCheck %s
// RUN: tracelo dump %s | tracelo dump - --lapack | FileCheck %s
// RUN: tracelo export %s --lapack --output - | tracelo opt - | FileCheck %s
// RUN: tracelo export %s --lapack --jax --output - | tracelo dump - | FileCheck %s
// RUN: tracelo opt %s --pass call-lapack,expand-custom-calls | FileCheck %s --check-prefix BACK

// CHECK-LABEL: @main
// CHECK-NEXT: stablehlo.custom_call @lapack_ssyevd_ffi(%arg0)
// CHECK-SAME: backend_config = {mode = 86 : ui8, uplo = 76 : ui8}
// CHECK-SAME: operand_layouts = [dense<[1, 2, 0]> : tensor<3xindex>]
// A composite that has a routine's name but other types is someone else's.
// CHECK-NEXT: stablehlo.composite "tracelo.qr"
// CHECK-NOT: stablehlo.while

// BACK: routine = "syevd V L"
// BACK-NEXT: stablehlo.composite "tracelo.qr"
func.func @main(%a: tensor<2x3x3xf32>) -> tensor<2x3xf32> {
  %0:3 = "tracelo.linalg"(%a) {routine = "syevd V L"} : (tensor<2x3x3xf32>) -> (tensor<2x3x3xf32>, tensor<2x3xf32>, tensor<2xi32>)
  %1 = stablehlo.composite "tracelo.qr" %0#1 {decomposition = @negated} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

func.func private @negated(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = stablehlo.negate %x : tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}
