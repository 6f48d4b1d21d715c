// RUN: tracelo dump %s --stage plan --entry recurrence --remarks 2>&1 | FileCheck %s --check-prefix RECURRENCE
// RUN: tracelo dump %s --stage plan --entry rows --remarks 2>&1 | FileCheck %s --check-prefix ROWS
// RUN: tracelo dump %s --stage plan --entry rare --remarks 2>&1 | FileCheck %s --check-prefix RARE

// A loop of tiny kernels is one native function, which updates its carry in place.
// RECURRENCE: simplify declined: the loop is not unrolled: its trip count is large
// RECURRENCE: plan-loops applied: made the loop one native function
// RECURRENCE: generated kernel1(): while
// RECURRENCE: out2 = generated inline(out2): f32[4] sine
func.func @recurrence(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<4xf32>
  cond {
    %count = stablehlo.constant dense<100> : tensor<i32>
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %1 = stablehlo.sine %y : tensor<4xf32>
    stablehlo.return %next, %1 : tensor<i32>, tensor<4xf32>
  }
  return %0#1 : tensor<4xf32>
}

// Iterations that each update their own row run side by side, after one copy of the argument.
// ROWS: plan-loops applied: runs 64 iterations side by side, in 1 wave(s)
// ROWS: out2 = copy arg0
// ROWS-NEXT: 64 iterations of {{.*}} side by side on 2 threads
// ROWS-NOT: copy
// ROWS: out2 = {{.*}} exponential dynamic_update_slice
// ROWS-NEXT: return out2
func.func @rows(%x: tensor<64x1024xf32>) -> tensor<64x1024xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<64x1024xf32>
  cond {
    %count = stablehlo.constant dense<64> : tensor<i32>
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %1 = stablehlo.dynamic_slice %y, %i, %zero, sizes = [1, 1024] : (tensor<64x1024xf32>, tensor<i32>, tensor<i32>) -> tensor<1x1024xf32>
    %2 = stablehlo.exponential %1 : tensor<1x1024xf32>
    %3 = stablehlo.dynamic_update_slice %y, %2, %i, %zero : (tensor<64x1024xf32>, tensor<1x1024xf32>, tensor<i32>, tensor<i32>) -> tensor<64x1024xf32>
    stablehlo.return %next, %3 : tensor<i32>, tensor<64x1024xf32>
  }
  return %0#1 : tensor<64x1024xf32>
}

// A short step in a branch goes without threads, so that the loop around it is still one native function.
// RARE: plan-loops applied: made the loop one native function
// RARE-NOT: of the threads
func.func @rare(%x: tensor<128x256xf32>) -> tensor<128x256xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<128x256xf32>
  cond {
    %count = stablehlo.constant dense<3000> : tensor<i32>
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %period = stablehlo.constant dense<200> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %phase = stablehlo.remainder %i, %period : tensor<i32>
    %1 = "stablehlo.case"(%phase) ({
      %2 = stablehlo.multiply %y, %y : tensor<128x256xf32>
      stablehlo.return %2 : tensor<128x256xf32>
    }, {
      stablehlo.return %y : tensor<128x256xf32>
    }) : (tensor<i32>) -> tensor<128x256xf32>
    stablehlo.return %next, %1 : tensor<i32>, tensor<128x256xf32>
  }
  return %0#1 : tensor<128x256xf32>
}
