// RUN: not tracelo opt %s --split-input-file --pass lower-callbacks 2>%t | FileCheck %s --implicit-check-not=tracelo.
// RUN: FileCheck %s --check-prefix=ERROR < %t

// An empty operand is sent, and an empty result is a constant.
// CHECK-LABEL: @chain(%arg0: tensor<3xf32>, %arg1: tensor<2x0xf32>)
// CHECK-NEXT: %[[T0:.*]] = {{.*}}stablehlo.after_all
// CHECK-NEXT: %[[T1:.*]] = "stablehlo.send"(%arg0, %[[T0]])
// CHECK-SAME: channel_handle = #stablehlo.channel_handle<handle = 2, type = 2>, is_host_transfer = true
// CHECK-SAME: mhlo.frontend_attributes = {_xla_host_transfer_handler_name = "pjrt_rendezvous", _xla_host_transfer_rendezvous = "2"}
// CHECK-SAME: (tensor<3xf32>, !stablehlo.token) -> !stablehlo.token
// CHECK-NEXT: %[[T2:.*]] = "stablehlo.send"(%arg1, %[[T1]]) {{.*}}handle = 3, type = 2>
// CHECK-NEXT: %[[A:.*]]:2 = "stablehlo.recv"(%[[T2]]) {{.*}}handle = 4, type = 3>, is_host_transfer = true
// CHECK-SAME: _xla_host_transfer_rendezvous = "4"{{.*}} (!stablehlo.token) -> (tensor<3xf32>, !stablehlo.token)
// CHECK-NEXT: %[[EMPTY:.*]] = stablehlo.constant dense<> : tensor<2x0xf32>
// CHECK-NEXT: %[[B:.*]]:2 = "stablehlo.recv"(%[[A]]#1) {{.*}}handle = 5, type = 3>
// CHECK-NEXT: return %[[A]]#0, %[[EMPTY]], %[[B]]#0
func.func @chain(%x: tensor<3xf32>, %y: tensor<2x0xf32>) -> (tensor<3xf32>, tensor<2x0xf32>, tensor<i32>) {
  %unused = "tracelo.callback"(%x) {kind = "pure", vmap_method = "sequential"} : (tensor<3xf32>) -> tensor<f32>
  %0:3 = "tracelo.callback"(%x, %y) {kind = "pure"} : (tensor<3xf32>, tensor<2x0xf32>) -> (tensor<3xf32>, tensor<2x0xf32>, tensor<i32>)
  return %0#0, %0#1, %0#2 : tensor<3xf32>, tensor<2x0xf32>, tensor<i32>
}

// -----

// Each copy of a call has its own channels. Only the debug callback is waited for.
// CHECK-LABEL: @dummies()
// CHECK: %[[ZERO:.*]] = stablehlo.constant dense<0.000000e+00> : tensor<1xf32>
// CHECK-NEXT: "stablehlo.send"(%[[ZERO]], {{.*}}handle = 2,
// CHECK-NOT: recv
// CHECK: "stablehlo.send"{{.*}}handle = 3,
// CHECK-NOT: recv
// CHECK: "stablehlo.send"{{.*}}handle = 4,
// CHECK-NEXT: "stablehlo.recv"{{.*}}handle = 5,{{.*}} -> (tensor<f32>, !stablehlo.token)
func.func @dummies() {
  call @ping() : () -> ()
  call @ping() : () -> ()
  "tracelo.callback"() {kind = "debug"} : () -> ()
  return
}
func.func private @ping() {
  "tracelo.callback"() {kind = "io"} : () -> ()
  return
}

// -----

// CHECK-LABEL: @ordered(%arg0: !stablehlo.token, %arg1: tensor<i1>) -> (!stablehlo.token, tensor<i1>)
// CHECK-NEXT: %[[LOOP:.*]]:2 = stablehlo.while(%[[CARRIED:.*]] = %arg0, %{{.*}} = %arg1)
// CHECK: %[[CHOSEN:.*]] = "stablehlo.if"
// CHECK-NEXT: %[[SENT:.*]] = "stablehlo.send"(%{{.*}}, %[[CARRIED]])
// CHECK-NEXT: %[[DONE:.*]]:2 = "stablehlo.recv"(%[[SENT]]){{.*}} -> (tensor<f32>, !stablehlo.token)
// CHECK-NEXT: stablehlo.return %[[DONE]]#1
// CHECK: stablehlo.return %[[CARRIED]]
// CHECK: stablehlo.return %[[CHOSEN]],
// CHECK: return %[[LOOP]]#0, %[[LOOP]]#1
func.func @ordered(%x: tensor<i1>) -> tensor<i1> {
  %0 = stablehlo.while(%go = %x) : tensor<i1> cond {
    stablehlo.return %go : tensor<i1>
  } do {
    "stablehlo.if"(%go) ({
      "tracelo.callback"(%go) {kind = "io", ordered = true} : (tensor<i1>) -> ()
      stablehlo.return
    }, {
      stablehlo.return
    }) : (tensor<i1>) -> ()
    %stop = stablehlo.not %go : tensor<i1>
    stablehlo.return %stop : tensor<i1>
  }
  return %0 : tensor<i1>
}

// -----

func.func @out_of_channels(%t: !stablehlo.token) {
  %0 = "stablehlo.send"(%t) {channel_handle = #stablehlo.channel_handle<handle = 65534, type = 2>, is_host_transfer = true} : (!stablehlo.token) -> !stablehlo.token
  // ERROR: :[[@LINE+1]]:{{.*}}need channel 65536, but the last is 65535
  "tracelo.callback"() {kind = "debug"} : () -> ()
  return
}

// -----

func.func @ordered_and_pure() {
  // ERROR: :[[@LINE+1]]:{{.*}}a pure callback cannot be ordered
  "tracelo.callback"() {kind = "pure", ordered = true} : () -> ()
  return
}
