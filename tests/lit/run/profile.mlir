// A profile sees the kernels in a native loop, under the names and lines that JAX gave them. The send is never reached.
// RUN: tracelo bench %s --zeros --seconds 0.2 --profile --trace %t.json | FileCheck %s
// CHECK:     GFLOP/s GB/s kernel
// CHECK-DAG: jit(f)/while/body/wave/sin: f32[512] sine at model.py:7
// CHECK-DAG: jit(f)/mul: f32[512] multiply at model.py:9

// RUN: FileCheck %s --check-prefix TRACE < %t.json
// TRACE: "traceEvents": [
// TRACE: "name":"thread_name"
// TRACE: "source":"model.py:5"{{.*}}"name":"jit(f)/while: while","ph":"X"
// TRACE: "flops":512,{{.*}}"name":"jit(f)/mul: f32[512] multiply"
// TRACE: "name":"jit_f"

// RUN: not tracelo run %s --zeros 2>&1 | FileCheck %s --check-prefix UNBOUND
// UNBOUND: no callback is bound to channel 2
// RUN: sed s/GT,/EQ,/ %s | not tracelo bench - --zeros 2>&1 | FileCheck %s --check-prefix REACHED
// REACHED: the program has reached channel 2, to which no callback is bound

// RUN: cp %s %t.mlir && not tracelo bench %t.mlir --zeros --trace %t.mlir && cmp %s %t.mlir

#place = loc("model.py":7:3)
module @jit_f {
  func.func @main(%x: tensor<512xf32>, %flag: tensor<i32>) -> tensor<512xf32> {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %last = stablehlo.constant dense<5000> : tensor<i32>
    %0:2 = stablehlo.while(%i = %flag, %y = %x) : tensor<i32>, tensor<512xf32> cond {
      %1 = stablehlo.compare LT, %i, %last : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do {
      %1 = stablehlo.add %i, %one : tensor<i32>
      %2 = func.call @wave(%y) : (tensor<512xf32>) -> tensor<512xf32> loc("jit(f)/while/body/wave"("model.py":6:1))
      stablehlo.return %1, %2 : tensor<i32>, tensor<512xf32>
    } loc("jit(f)/while"("model.py":5:1))
    %is_wrong = stablehlo.compare GT, %flag, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "stablehlo.if"(%is_wrong) ({
      %token = stablehlo.after_all : !stablehlo.token
      %sent = "stablehlo.send"(%flag, %token) {channel_handle = #stablehlo.channel_handle<handle = 2, type = 2>, is_host_transfer = true} : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
      stablehlo.return
    }, {
      stablehlo.return
    }) : (tensor<i1>) -> ()
    %3 = stablehlo.multiply %0#1, %x : tensor<512xf32> loc("mul:"("jit(f)/mul"(callsite("f"("model.py":9:1) at #place))))
    return %3 : tensor<512xf32>
  }
  func.func private @wave(%y: tensor<512xf32>) -> tensor<512xf32> {
    %0 = stablehlo.sine %y : tensor<512xf32> loc("sin"(#place))
    return %0 : tensor<512xf32>
  }
}
