//! Fusible dtypes, and physicalization.

use tracelo::kernels::{Int4Blocks, Int8Channels, Tiling, matmul};

use super::*;

#[test]
fn packed_arrays_have_parts_and_only_their_own_rules() {
    let w = Int8Channels::quantize(&[[127f32, -2.], [63.6, 254.]].into(), 0);
    assert_eq!(
        floats(&unpack(&pack(Int8Channels, unpack(&w).unwrap())).unwrap()),
        [127., -1., 64., 127., 1., 2.]
    );
    assert_eq!(floats(&ones(2, DType::F32).matmul(&w)), [191., 252.]);
    let nibbles = Int4Blocks::quantize(&[[7f32], [-3.2], [-14.], [4.]].into(), 2);
    assert_eq!(floats(&decode(&nibbles)), [7., -3., -14., 4.]);
    says(unpack(&1f32.into()), &["ordinary", file!()]);
    says(pack(Int8Channels, [Array::from(1f32)]).check(), &["not the parts", file!()]);
    says(w.astype(DType::F32).check(), &["stablehlo.convert", file!()]);
    says(w.sin().check(), &["no rule for stablehlo.sine", file!()]);
    says(
        Int4Blocks::quantize(&ones([2, 2], DType::F32), 2).matmul(&w).check(),
        &["two fusible dtypes", "dot_general"],
    );
    let carried = jit(|w: Array| fori_loop(0, 2, w, |i, w| cond(i.gt(0), || w.clone(), || w.clone())));
    assert_eq!(floats(&decode(&carried.call(w.clone()).unwrap())), floats(&decode(&w)));
}

#[test]
fn a_physicalized_fusible_is_still_a_fusible() {
    let w = Int8Channels::quantize(&[1f32].into(), 0);
    let k = fusible(|w: Fusion, _: Output| decode(&w.call()) + 1);
    let text = |f: &dyn Fn(&Array) -> Array| jit(|w| f(&w)).trace(&w).unwrap().to_string();
    let (once, twice) = (|w: &Array| k.call(w), |w: &Array| k.call(w) + k.call(w));
    assert!(text(&once).contains("tracelo.pack") && text(&once).contains("tracelo.unpack"));
    assert!(
        !text(&physicalize(once)).contains("pack") && text(&physicalize(once)).contains("tracelo.fusible")
    );
    assert_close(&fuse(physicalize(once))(&w), &[2f32].into());
    assert!(!text(&fuse(twice)).contains("pack"));
    assert!(text(&FuseOptions::default().without_physicalizing().fuse(twice)).contains("tracelo.pack"));
}

#[test]
fn a_module_gives_a_packed_result_as_its_parts_however_it_is_used() {
    let text = r#"func.func @main(%x: tensor<2xf32>, %s: tensor<f32>) -> (tensor<2xf32>, tensor<f32>) {
      %w = "tracelo.pack"(%x, %s) {dtype = "scaled"} : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
      %square = stablehlo.multiply %s, %s : tensor<f32>
      return %w, %square : tensor<2xf32>, tensor<f32>
    }"#;
    let module = tracelo::Module::parse("packed", text).unwrap();
    let at = vec![Array::from([1f32, 2.]), Array::from(3f32)];
    assert_eq!(floats(&module.call(&at)), [1., 2., 3., 9.]);
    assert_eq!(floats(&jit(|at: Vec<Array>| module.call(&at)).call(at.clone()).unwrap()), [1., 2., 3., 9.]);
    let cotangents = vec![Array::from([10f32, 20.]), 30f32.into(), 1f32.into()];
    assert_eq!(floats(&module.grad().unwrap().call(&[at, cotangents].concat())), [10., 20., 36.]);
}

#[test]
fn packed_arrays_pass_through_scans_and_custom_derivatives() {
    let (w, x) = (Int8Channels::quantize(&noise(0, &[3, 3]), 0), noise(1, &[3]));
    let k = fusible(|(x, w): (Fusion, Fusion), _: Output| x.call().matmul(&w.call()));
    let layer = |it: &(Array, Array)| k.call(it);
    let doubled = custom_jvp(layer, |(_, w), _, (dx, _)| 2 * layer(&(dx.clone(), w.clone())));
    let tripled = custom_vjp(
        |it: &(Array, Array)| (layer(it), it.1.clone()),
        |w, dy| (3 * decode(w).matmul(dy), w.map_leaves(|part| zeros(part.shape(), part.dtype()))),
    );
    let (dense, twice) = (decode(&w), decode(&w).matmul(&decode(&w)));
    for (f, factor) in [(&doubled as &dyn Fn(&(Array, Array)) -> Array, 4), (&tripled, 9)] {
        let run = |it: &(Array, Array)| scan_steps(it.clone(), 2, |it| ((f(&it), it.1), ())).0.0.sum(..);
        let text = jit(|it| physicalize(run)(&it)).trace(&(x.clone(), w.clone())).unwrap().to_string();
        assert!(!text.contains("pack") && text.contains("tracelo.custom_"), "{text}");
        let (value, slope) = value_and_grad(|x: &Array| physicalize(run)(&(x.clone(), w.clone())))(&x);
        assert_close(&value, &x.matmul(&dense).matmul(&dense).sum(..));
        assert_close(&slope, &(twice.sum(1) * factor));
    }
}

#[test]
fn the_shipped_dtypes_multiply_as_their_decoded_values_do() {
    let w = noise(0, &[8, 8]);
    let shared_by_all = Int8Channels::quantize(&w, ..);
    let packed = [
        Int8Channels::quantize(&w, 0),
        Int8Channels::quantize(&w, 1),
        shared_by_all,
        Int4Blocks::quantize(&w, 4),
    ];
    for w in packed {
        for x in [noise(1, &[8]), noise(2, &[1, 8]), noise(3, &[2, 3, 8]), w.clone()] {
            assert_close(&x.matmul(&w), &decode(&x).matmul(&decode(&w)));
            let by_rows = |x: &Array, w: &Array| lax::dot_general(x, w, (-1, 1), ((), ()));
            assert_close(&by_rows(&x, &w), &by_rows(&decode(&x), &decode(&w)));
        }
        let (x, batched) = (noise(4, &[8, 8]), |w: &Array, x: &Array| lax::dot_general(w, x, (0, 1), (1, 0)));
        assert_close(&batched(&w, &x), &batched(&decode(&w), &x));
    }
}

/// A dtype that has no rules, and decodes its tiles.
struct Halves;

impl FusibleDType for Halves {
    fn name(&self) -> String {
        "halves".into()
    }

    fn unpacked_type(&self, parts: &[(&[usize], DType)]) -> Option<(Vec<usize>, DType)> {
        Some((parts.first()?.0.into(), DType::F32))
    }

    fn decode(&self, parts: &[Array]) -> Array {
        parts[0].astype(DType::F32) / 2
    }

    fn tile(&self, parts: &[Fusion], tile: &Tile) -> Array {
        self.decode(&[parts[0].tile(tile)])
    }
}

/// A dtype of values times a factor. Negation keeps it packed, and a sum scales once, by a table that the rule
/// captures.
struct Scaled;

impl FusibleDType for Scaled {
    fn name(&self) -> String {
        "scaled".into()
    }

    fn unpacked_type(&self, parts: &[(&[usize], DType)]) -> Option<(Vec<usize>, DType)> {
        Some((parts.first()?.0.into(), DType::F32))
    }

    fn decode(&self, parts: &[Array]) -> Array {
        &parts[0] * &parts[1]
    }

    fn tile(&self, parts: &[Fusion], tile: &Tile) -> Array {
        pack(Self, [parts[0].tile(tile), parts[1].call()])
    }

    fn rule(&self, operation: &Operation) -> Option<Vec<Array>> {
        let (operands, parts) = (operation.operands(), unpack(&operation.operands()[0]).ok()?);
        Some(vec![match operation.name() {
            "stablehlo.negate" => pack(Self, [parts[0].clone(), -&parts[1]]),
            "stablehlo.reduce" => {
                &operation.apply(&[parts[0].clone(), operands[1].clone()])[0]
                    * &parts[1]
                    * Array::from(vec![1f32; 2000]).max(..)
            }
            "stablehlo.abs" => parts[1].clone(),
            _ => return None,
        }])
    }
}

#[test]
fn a_trace_holds_the_ops_on_packed_arrays_and_only_the_pass_puts_rules_in_their_place() {
    let w = pack(Scaled, [[1f32, 2.].into(), 10f32.into()]);
    let f = |w: Array| {
        let negated = -w;
        assert_eq!(negated.fusible_dtype().unwrap().name(), "scaled");
        (negated.sum(..), negated)
    };
    let traced = jit(f).trace(&w).unwrap();
    let physical = traced.module().run_passes(&["physicalize"], &Default::default()).unwrap().to_string();
    let has =
        |text: &str, op: &str, ty: &str| text.lines().any(|line| line.contains(op) && line.ends_with(ty));
    let traced = traced.to_string();
    assert!(has(&traced, "negate", "tensor<2xf32>") && !traced.contains("multiply"), "{traced}");
    assert!(has(&physical, "negate", "tensor<f32>") && !physical.contains("pack"), "{physical}");
    for (sum, negated) in [f(w.clone()), jit(f).call(w.clone()).unwrap()] {
        assert_eq!((floats(&sum), floats(&negated)), (vec![-30.], vec![1., 2., -10.]));
    }
    assert_eq!(floats(&grad(|w: &Array| f(w.clone()).0)(&w)), [-10., -10., -3.]);
    says(w.abs().check(), &["the rule of \"scaled\" for stablehlo.abs gives", file!()]);
}

#[test]
fn tiles_pass_through_the_rules_of_ops_around_a_kernel() {
    let (x, w) = (noise(0, &[4, 6]), Int8Channels::quantize(&noise(1, &[6, 6]), 0));
    let product = |x: &Array, w: &Array| matmul(x, w, Tiling::new(2, 6, 3));
    let f = |(x, w): &(Array, Array)| product(&product(&x.matmul(w), w).matmul(&w.t()), w);
    let dense = decode(&w);
    let expected = x.matmul(&dense).matmul(&dense).matmul(&dense.t()).matmul(&dense);
    let at = (x, w);
    let packed = FuseOptions::default().without_physicalizing();
    for options in [FuseOptions::default(), packed] {
        let first_only = |(x, w): &(Array, Array)| product(&x.matmul(w), w).matmul(&w.t());
        assert_eq!(options.report(first_only, &at).unwrap().len(), 0);
        assert_close(&options.fuse(f)(&at), &expected);
    }
    // The kernel that is left in the trace is not fused again, so the second `fuse` takes the second product.
    let twice = jit(|it| fuse(packed.fuse(f))(&it));
    assert_eq!(twice.trace(&at).unwrap().to_string().matches("tracelo.fusible").count(), 1);
    assert_close(&twice.call(at).unwrap(), &expected);
}

#[test]
fn the_pass_applies_a_dtypes_rules_inside_the_loops_of_a_text() {
    let text = r#"func.func @main(%x: tensor<2xf32>, %s: tensor<f32>, %n: tensor<i32>) -> tensor<f32> {
      %w = "tracelo.pack"(%x, %s) {dtype = "scaled"} : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %v:2 = stablehlo.while(%c = %w, %i = %one) : tensor<2xf32>, tensor<i32> cond {
        %go = stablehlo.compare LE, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      } do {
        %minus = stablehlo.negate %c : tensor<2xf32>
        %next = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %minus, %next : tensor<2xf32>, tensor<i32>
      }
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %sum = stablehlo.reduce(%v#0 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<2xf32>, tensor<f32>) -> tensor<f32>
      return %sum : tensor<f32>
    }"#;
    let read = |text: &str| tracelo::Module::parse("loop", text).unwrap();
    let physical = |text: &str| {
        read(text).with_fusible_dtype(Scaled).unwrap().run_passes(&["physicalize"], &Default::default())
    };
    let (module, at) =
        (read(text).with_fusible_dtype(Scaled).unwrap(), [[1f32, 2.].into(), 10f32.into(), 3.into()]);
    assert_eq!(floats(&jit(|at: Vec<Array>| module.call(&at)).call(at.to_vec()).unwrap()), [-30.]);
    assert!(
        physical(text).unwrap().to_string().contains("stablehlo.negate %")
            && floats(&module.call(&at)) == [-30.]
    );
    says(
        read(text).run_passes(&["physicalize"], &Default::default()),
        &["\"scaled\" has no rule for stablehlo.negate"],
    );
    says(physical(&text.replace("negate", "sine")), &["no rule for stablehlo.sine", "loop:8"]);
    says(physical(&text.replace("negate", "abs")), &["the rule of \"scaled\" for stablehlo.abs gives"]);
}

#[test]
fn a_dtype_makes_its_own_tiles_even_of_the_whole_array() {
    let (x, w) = (noise(0, &[3, 4]), pack(Halves, [arange(0..8).reshape([4, 2])]));
    for tiling in [Tiling::new(2, 1, 3), Tiling::default()] {
        assert_close(&matmul(&x, &w, tiling), &x.matmul(&decode(&w)));
    }
    says(x.matmul(&w).check(), &["\"halves\" has no rule for stablehlo.dot_general", file!()]);
}
