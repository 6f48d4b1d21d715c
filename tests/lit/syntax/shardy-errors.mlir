// RUN: not tracelo opt %s --split-input-file 2>&1 | FileCheck %s

// CHECK: there is no mesh "absent"
func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@absent, [{}]>}) { return }

// -----
// CHECK: the mesh has no axis "b"
sdy.mesh @mesh = <["a"=2]>
func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}]>}) { return }

// -----
// CHECK: the mesh axis "a" is used twice
sdy.mesh @mesh = <["a"=2]>
func.func @main(%x: tensor<4x4xf32>) {
  %0 = sdy.sharding_constraint %x <@mesh, [{"a"}, {"a"}]> : tensor<4x4xf32>
  return
}

// -----
// CHECK: the sharding has 2 dimension(s), but the value has 1
sdy.mesh @mesh = <["a"=2]>
func.func @main(%x: tensor<4xf32>) {
  %0 = stablehlo.abs %x {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {}]>]>} : tensor<4xf32>
  return
}

// -----
// CHECK: the body must take (f32[2]), but takes (f32[4])
sdy.mesh @mesh = <["a"=2]>
func.func @main(%x: tensor<4xf32>) {
  sdy.manual_computation(%x) in_shardings=[<@mesh, [{"a"}]>] out_shardings=[] manual_axes={"a"} (%y: tensor<4xf32>) {
    sdy.return
  } : (tensor<4xf32>) -> ()
  return
}

// -----
// CHECK: a mesh has 1 to 1024 devices, not 0
sdy.mesh @mesh = <["a"=0]>
