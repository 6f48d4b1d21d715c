// RUN: tracelo compile %s --output %t --shape 2 --shape 1 --shape 3 --shape 1
// RUN: tracelo dump %t | FileCheck %s --check-prefix LISTED
// LISTED: main(i32[2], i32[1]) -> (i32[3])
// LISTED: main(i32[3], i32[1]) -> (i32[4])
// LISTED-NOT: helper

// RUN: tracelo run %t --zeros | FileCheck %s
// RUN: tracelo compile %s -o - --shape 2 --shape 1 | tracelo run - --zeros --threads 1 | FileCheck %s
// CHECK: Array([-1, -1, -1], dtype=int32)

// RUN: tracelo run %t --zeros --shape 3 --shape 1 | FileCheck %s --check-prefix LONGER
// LONGER: Array([-1, -1, -1, -1], dtype=int32)

// RUN: tracelo bench %t --zeros --seconds 0 --profile | FileCheck %s --check-prefix BENCH
// BENCH: interpreted steps  0
// BENCH: concatenate

// RUN: not tracelo run %t --zeros --entry other 2>&1 | FileCheck %s --check-prefix ENTRY
// ENTRY: error: the program has no entry point "other"; it has ["main"]
// RUN: not tracelo run %t --zeros --engine interpreter 2>&1 | FileCheck %s --check-prefix ENGINE
// ENGINE: error: a compiled program holds only machine code
// RUN: not tracelo opt %t 2>&1 | FileCheck %s --check-prefix MODULE
// RUN: not tracelo dump %t --stage plan 2>&1 | FileCheck %s --check-prefix MODULE
// MODULE: is a compiled program, which can be run but holds no module

// A failure leaves the earlier file as it is.
// RUN: not tracelo compile %s -o %t 2>&1 | FileCheck %s --check-prefix SHAPES
// SHAPES: error: the function has symbolic shapes; give each with --shape
// RUN: not tracelo compile %s -o %t --shape 2 --shape 1 --shape 3 2>&1 | FileCheck %s --check-prefix COUNT
// COUNT: error: 2 input(s) have a symbolic extent, but --shape is given 3 time(s)
// RUN: not tracelo compile %s -o %t --target riscv 2>&1 | FileCheck %s --check-prefix TARGET
// TARGET: error: unknown target "riscv"; the targets are x86-64, aarch64, native, sse2,
// RUN: tracelo run %t --zeros | FileCheck %s

func.func @main(%x: tensor<?xi32>, %y: tensor<?xi32>) -> tensor<?xi32> {
  %0 = stablehlo.concatenate %x, %y, dim = 0 : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
  %1 = stablehlo.not %0 : tensor<?xi32>
  return %1 : tensor<?xi32>
}

func.func @helper(%x: tensor<i32>) -> tensor<i32> {
  return %x : tensor<i32>
}
