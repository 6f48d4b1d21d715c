use tracelo::prelude::*;
use tracelo::{CompileOptions, Executable, Module};

/// `x ^ (n + 1)` and `n`, in the shape that JAX exports: the bound and `x` ride in the carry, and the body is a call.
const POWER: &str = "
func.func @main(%x: tensor<f32>, %unused: tensor<i32>) -> (tensor<f32>, tensor<i32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %r:4 = stablehlo.while(%i = %zero, %n = %three, %base = %x, %y = %x) : tensor<i32>, tensor<i32>, tensor<f32>, tensor<f32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next:2 = func.call @step(%i, %base, %y) : (tensor<i32>, tensor<f32>, tensor<f32>) -> (tensor<i32>, tensor<f32>)
    stablehlo.return %next#0, %n, %base, %next#1 : tensor<i32>, tensor<i32>, tensor<f32>, tensor<f32>
  }
  return %r#3, %r#0 : tensor<f32>, tensor<i32>
}
func.func private @step(%i: tensor<i32>, %base: tensor<f32>, %y: tensor<f32>) -> (tensor<i32>, tensor<f32>) {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %j = stablehlo.add %i, %one : tensor<i32>
  %z = stablehlo.multiply %y, %base : tensor<f32>
  return %j, %z : tensor<i32>, tensor<f32>
}";

fn run(module: &Module, inputs: Vec<Array>) -> Vec<Array> {
    let reread = Module::parse("printed.mlir", module.to_string()).unwrap();
    Executable::compile(&reread, &CompileOptions::default()).unwrap().call(inputs).unwrap()
}

#[test]
fn a_module_from_text_can_be_differentiated_and_mapped() {
    let module = Module::parse("power.mlir", POWER).unwrap();
    let cotangents = run(&module.grad().unwrap(), vec![2f32.into(), 0.into(), 10f32.into()]);
    assert_eq!(stack(cotangents, 0).to_vec::<f32>().unwrap(), [320.0]);
    let mapped = run(&module.vmap(2).unwrap(), vec![[2f32, 3.0].into(), [0, 0].into()]);
    assert_eq!(mapped[0].to_vec::<f32>().unwrap(), [16.0, 81.0]);
    assert_eq!(mapped[1].to_vec::<i32>().unwrap(), [3, 3]);
    assert!(module.vmap(usize::MAX).is_err());
}

#[test]
fn a_module_can_be_called_from_traced_code() {
    let module = Module::parse("power.mlir", POWER).unwrap();
    let power = |x: &Array| module.call(&[x.clone(), 0.into()]).remove(0);
    let curvature = jit(|x: Array| vmap(grad(grad(power)))(&x)).call([1f32, 2.0].into()).unwrap();
    assert_eq!(curvature.to_vec::<f32>().unwrap(), [12.0, 48.0]);
    assert!(power(&1.0.into()).check().unwrap_err().to_string().contains("takes (f32[], i32[])"));
}

#[test]
fn custom_rules_survive_as_text() {
    let negating = custom_vjp(|x: &Array| (x.clone(), x.clone()), |x, t| -t * x);
    let doubling = custom_jvp(|x: &Array| x.clone(), |_, _, dx| dx * 2);
    let traced = jit(|x: Array| negating(&doubling(&x)) + stop_gradient(&x)).trace(&3f32.into()).unwrap();
    let module = Module::parse("traced.mlir", traced.to_string()).unwrap();
    assert_eq!(run(&module, vec![3f32.into()])[0].item::<f32>().unwrap(), 6.0);
    assert_eq!(run(&module.grad().unwrap(), vec![3f32.into(), 1f32.into()])[0].item::<f32>().unwrap(), -6.0);
}

#[test]
fn captures_stay_hidden_through_partitioning_saving_and_errors() {
    let (x, weights) = (ones(2, DType::F32), ones([2, 10_000], DType::F32).cumsum(1));
    let module = jit(|x: Array| x.matmul(&weights).max(..)).lower(&x).unwrap();
    let folder = tempfile::tempdir().unwrap();
    module.save(folder.path().join("one.saved")).unwrap();
    let mut parts = Module::parse_split("one", std::fs::read(folder.path().join("one.saved")).unwrap());
    for module in [module.partition("main").unwrap().0, parts.remove(0).1.unwrap()] {
        assert_eq!(module.captures().len(), 1);
        assert_eq!(module.call(std::slice::from_ref(&x))[0].item::<f32>().unwrap(), 20_000.0);
    }
    let error = module.call(&[x, weights])[0].check().unwrap_err().to_string();
    assert!(error.contains("@main takes (f32[2]), not (f32[2], f32[2,10000])"), "{error}");
}
