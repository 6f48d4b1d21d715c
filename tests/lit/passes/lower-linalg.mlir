// RUN: tracelo opt %s --pass lower-linalg | FileCheck %s --implicit-check-not custom_call --implicit-check-not chlo.
// RUN: tracelo dump %s | tracelo opt - --pass expand-custom-calls | FileCheck %s --check-prefix BACK
// RUN: tracelo export %s --output - | tracelo dump - --stage optimized | FileCheck %s --check-prefix BACK

// Equal routines on equal types share a decomposition, whose products keep their precision on a GPU.
// CHECK-LABEL: @main
// CHECK-NEXT: stablehlo.composite "tracelo.lu" %arg0
// CHECK-NEXT: stablehlo.composite "tracelo.eigh" %0#0 {composite_attributes = {options = "V L"}, decomposition = @tracelo.eigh}
// CHECK-NEXT: stablehlo.composite "tracelo.eigh" %1#0 {composite_attributes = {options = "V L"}, decomposition = @tracelo.eigh}
// CHECK: func.func private @tracelo.lu
// CHECK: stablehlo.while
// CHECK: func.func private @tracelo.eigh
// CHECK: stablehlo.while
// CHECK: stablehlo.dot_general
// CHECK-SAME: precision = [HIGHEST, HIGHEST]
// CHECK-NOT: func.func

// BACK: routine = "getrf"
// BACK-NEXT: routine = "syevd V L"
// BACK-NEXT: routine = "syevd V L"
func.func @main(%a: tensor<2x3x3xcomplex<f32>>) -> tensor<2x3xf32> {
  %0:3 = "tracelo.linalg"(%a) {routine = "getrf"} : (tensor<2x3x3xcomplex<f32>>) -> (tensor<2x3x3xcomplex<f32>>, tensor<2x3xi32>, tensor<2xi32>)
  %1:3 = "tracelo.linalg"(%0#0) {routine = "syevd V L"} : (tensor<2x3x3xcomplex<f32>>) -> (tensor<2x3x3xcomplex<f32>>, tensor<2x3xf32>, tensor<2xi32>)
  %2:3 = "tracelo.linalg"(%1#0) {routine = "syevd V L"} : (tensor<2x3x3xcomplex<f32>>) -> (tensor<2x3x3xcomplex<f32>>, tensor<2x3xf32>, tensor<2xi32>)
  return %2#1 : tensor<2x3xf32>
}
