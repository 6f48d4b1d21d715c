// RUN: tracelo test %s
// RUN: tracelo opt %s --split-input-file | tracelo test -

// Parts of an axis, and each explicit collective.
sdy.mesh @mesh = <["x"=4, "y"=2]>
func.func @main() {
  %0 = stablehlo.iota dim = 0 : tensor<64xi32>
  %1 = stablehlo.reshape %0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x":(2)2, "y"}, {"x":(1)2}]>]>}
    : (tensor<64xi32>) -> tensor<8x8xi32>
  %2 = sdy.all_gather [{"y"}, {}] %1 out_sharding=<@mesh, [{"x":(2)2}, {"x":(1)2}]> : tensor<8x8xi32>
  %3 = sdy.collective_permute %2 out_sharding=<@mesh, [{"y"}, {"x":(2)2}]> : tensor<8x8xi32>
  %4 = sdy.all_to_all [{"y"}: 0->1] %3 out_sharding=<@mesh, [{}, {"x":(2)2, "y"}]> : tensor<8x8xi32>
  %5 = sdy.all_slice [{"x":(1)2}, {}] %4 out_sharding=<@mesh, [{"x":(1)2}, {"x":(2)2, "y"}]> : tensor<8x8xi32>
  %6 = sdy.sharded_to_unreduced [{}, {"y"}] %5 out_sharding=<@mesh, [{"x":(1)2}, {"x":(2)2}], unreduced={"y"}> : tensor<8x8xi32>
  %7 = sdy.all_reduce {"y"} %6 out_sharding=<@mesh, [{"x":(1)2}, {"x":(2)2}]> : tensor<8x8xi32>
  %8 = sdy.replicated_to_unreduced {"y"} %7 out_sharding=<@mesh, [{"x":(1)2}, {"x":(2)2}], unreduced={"y"}> : tensor<8x8xi32>
  %9 = sdy.reduce_scatter [{"y"}, {}] %8 out_sharding=<@mesh, [{"x":(1)2, "y"}, {"x":(2)2}]> : tensor<8x8xi32>
  %flat = stablehlo.reshape %9 : (tensor<8x8xi32>) -> tensor<64xi32>
  check.expect_eq %flat, %0 : tensor<64xi32>
  return
}

// -----

// Each device gives a term of an unreduced result, and the terms of an unreduced operand add up to it.
sdy.mesh @mesh = <["x"=2, "y"=2], device_ids=[1, 3, 0, 2]>
func.func @main() {
  %x = stablehlo.constant dense<[[1, 20], [300, 4000]]> : tensor<2x2xi32>
  %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}, {"y"}]>] out_shardings=[<@mesh, [{"x"}, {}], unreduced={"y"}>]
      manual_axes={"x", "y"} (%own: tensor<1x1xi32>) {
    sdy.return %own : tensor<1x1xi32>
  } : (tensor<2x2xi32>) -> tensor<2x1xi32>
  check.expect_eq_const %0, dense<[[21], [4300]]> : tensor<2x1xi32>
  %1 = sdy.manual_computation(%0) in_shardings=[<@mesh, [{"x"}, {}], unreduced={"y"}>] out_shardings=[<@mesh, [{"x"}, {}], unreduced={"y"}>]
      manual_axes={"x", "y"} (%own: tensor<1x1xi32>) {
    %twice = stablehlo.add %own, %own : tensor<1x1xi32>
    sdy.return %twice : tensor<1x1xi32>
  } : (tensor<2x1xi32>) -> tensor<2x1xi32>
  check.expect_eq_const %1, dense<[[42], [8600]]> : tensor<2x1xi32>
  return
}
