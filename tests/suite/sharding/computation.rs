//! What the partitioner makes of ordinary programs.

use tracelo::fuser::{Fusion, OutputFusion, fuse, fusible};
use tracelo::kernels::{self, Tiling};
use tracelo::sharding::ShardingReport;

use super::*;

/// Checks `f` on sharded arguments against the same values on one device.
#[track_caller]
fn report<In: Tree, Out: Tree>(f: impl Fn(In) -> Out, sharded: In) -> ShardingReport {
    let (f, plain) = (jit(f), device_put(&sharded, &Device::default()));
    let compiled = f.compile(&sharded).unwrap();
    assert_close(&compiled.call(sharded).unwrap(), &f.call(plain).unwrap());
    compiled.executable().sharding_report()
}

fn collectives(report: &ShardingReport) -> Vec<&str> {
    report.collectives.iter().map(|note| note.op().trim_start_matches("stablehlo.")).collect()
}

#[test]
fn a_tensor_parallel_perceptron_makes_one_all_reduce() {
    let mesh = line(&devices(4));
    let weights =
        (put(&noise(1, &[6, 16]), &mesh, spec![None, "x"]), put(&noise(2, &[16, 5]), &mesh, spec!["x"]));
    let (forward, line) =
        (|(x, (up, down)): (Array, (Array, Array))| x.matmul(&up).tanh().matmul(&down), line!());
    let report = report(forward, (noise(0, &[8, 6]), weights));
    assert_eq!((collectives(&report), report.fallbacks.len()), (vec!["all_reduce"], 0));
    let note = &report.collectives[0];
    assert_eq!((note.bytes(), note.location().map(|at| (at.0, at.1))), (8 * 5 * 8, Some((file!(), line))));
}

#[test]
fn each_device_factors_its_own_matrices() {
    let matrices = put(&(noise(1, &[8, 3, 3]) + 4 * eye(3, DType::F64)), &line(&devices(4)), spec!["x"]);
    let report = report(
        |a: Array| (linalg::inv(&a), linalg::qr(&a), linalg::svdvals(&a), linalg::eigvalsh(&a)),
        matrices,
    );
    assert_eq!((collectives(&report), report.fallbacks.len()), (vec![], 0));
}

#[test]
fn a_data_parallel_step_only_all_reduces() {
    let step = |(model, tokens, labels): ([Array; 4], Array, Array)| {
        let loss = |[table, kernel, weights, bias]: &[Array; 4]| {
            let images = table.get(&tokens).reshape([16, 2, 4, 4]);
            let features =
                images.conv(kernel, &Conv::new().layout("NCHW", "OIHW", "NCHW")).tanh().reshape([16, -1]);
            nn::cross_entropy(&(nn::layer_norm(&features, 1e-5).matmul(weights) + bias), &labels).mean(..)
        };
        let (value, slopes) = value_and_grad(loss)(&model);
        (value, model.zip_map(&slopes, |weight, slope| weight - 0.1 * slope))
    };
    let model = [noise(1, &[10, 8]), noise(2, &[3, 2, 3, 3]), noise(3, &[12, 5]), noise(4, &[5])];
    let by_rows = |x: Array| put(&x, &line(&devices(8)), spec!["x"]);
    let report =
        report(step, (model, by_rows((arange(0..64) % 10).reshape([16, 4])), by_rows(arange(0..16) % 5)));
    assert!(collectives(&report) == ["all_reduce"; 5] && report.fallbacks.is_empty(), "{report}");
}

#[test]
fn loops_and_branches_stay_split() {
    let run = |(xs, w): (Array, Array)| {
        let total = |xs: &Array| {
            let step = |h: Array, x: Array| (cond(w.sum(..).gt(0), || h.sin(), || h.cos()).matmul(&w) + x, h);
            scan(zeros([8, 4], DType::F64), xs, step).1.sum(..)
        };
        grad(total)(&xs)
    };
    let report =
        report(run, (put(&noise(0, &[5, 8, 4]), &grid(), spec![None, ("x", "y")]), noise(1, &[4, 4])));
    assert_eq!(report.to_string(), "");
}

#[test]
fn a_fusible_is_split_as_its_body_is() {
    let square = fusible(|x: Fusion, _: Option<OutputFusion>| x.call().square());
    let x = put(&noise(0, &[8, 4]), &grid(), spec!["x", "y"]);
    assert_eq!(report(|x: Array| square.call(&x), x).to_string(), "");
}

#[test]
fn a_tiled_kernel_gathers_its_operands_before_its_loops() {
    let product = |(x, w): &(Array, Array)| kernels::matmul(x, w, Tiling::new(2, 3, 2)).tanh();
    let mesh = line(&devices(2));
    let at = (put(&noise(0, &[8, 6]), &mesh, spec!["x"]), put(&noise(1, &[6, 4]), &mesh, spec!["x"]));
    for f in [&product as &dyn Fn(&(Array, Array)) -> Array, &fuse(product)] {
        assert_eq!(collectives(&report(|it| f(&it), at.clone())), ["all_gather"; 2]);
        let (each, _) = jit(|it| f(&it)).lower(&at).unwrap().partition("main").unwrap();
        let text = each.to_string();
        assert!(text.rfind("all_gather").unwrap() < text.find("stablehlo.while").unwrap(), "{text}");
    }
}

#[test]
fn what_cannot_stay_split_is_reported() {
    let (sorted, line) = (|x: Array| x.sort(0), line!());
    let gathered = report(sorted, put(&noise(0, &[8, 2]), &grid(), spec!["x", "y"]));
    assert_eq!((collectives(&gathered), gathered.fallbacks[0].op()), (vec!["all_gather"], "stablehlo.sort"));
    assert_eq!(gathered.fallbacks[0].location().unwrap().1, line);

    let rows = grid().sharding(spec!["x"]).unwrap();
    let (uneven, line) = (jit(|x: Array| with_sharding_constraint(&(x * 2), &rows)), line!());
    assert_eq!(values(&uneven.call(counting(&[3])).unwrap()), [0.0, 2.0, 4.0]);
    let report = uneven.compile(&counting(&[3])).unwrap().executable().sharding_report();
    assert!(
        report.to_string().contains(&format!("{}:{line}:", file!()))
            && report.to_string().contains("extent 3")
    );
}

#[test]
fn ops_give_the_values_of_one_device() {
    let (a, b) = (noise(0, &[8, 4]), noise(1, &[8, 4]));
    let (x, y) = (put(&a, &grid(), spec!["x", "y"]), put(&b, &grid(), spec!["x"]));
    let all = |x: &Array, y: &Array| {
        let rows: Vec<Array> = (0..8).map(|row| x.get(row)).collect();
        let looped = fori_loop(0, 3, x.clone(), |_, x| x.sin() + y);
        let slope = grad(|x: &Array| (x * y).tanh().sum(..))(x);
        (
            x + y,
            x.astype(DType::I32),
            x.get((1..7, 2)),
            rows,
            looped,
            vmap(|row: &Array| row.sum(..))(x),
            slope,
        )
    };
    assert_close(&all(&x, &y), &all(&a, &b));
    for same in [&x + &y, x.exp(), x.astype(DType::F32) * 2] {
        assert!(same.is_committed() && same.sharding().unwrap() == x.sharding().unwrap());
    }
    assert_close(&(&x + put(&b, &line(&devices(8)), spec!["x"])), &(&a + &b));
    let bits = |key: Array| random::bits(&key, [8, 4], DType::U32);
    let split = jit(|key| with_sharding_constraint(&bits(key), &x.sharding().unwrap()));
    let key = || random::key(7);
    assert_close(&split.call(key()).unwrap(), &bits(key()));
}

#[test]
fn uncommitted_operands_follow_and_committed_ones_must_agree() {
    let (x, all) = (counting(&[16]), devices(3));
    assert!(!(&x + &x).is_committed() && !jit(|x: Array| -x).call(x.clone()).unwrap().is_committed());
    let (second, split) = (device_put(&x, &all[2]), put(&x, &line(&all[..2]), spec!["x"]));
    assert_eq!((&x + &second).sharding().unwrap(), (&all[2]).into());
    assert_eq!(jit(|y: Array| y + &split).call(x).unwrap().sharding().unwrap(), split.sharding().unwrap());
    says((&second + &split).check(), &["[cpu:2]", "[cpu:0, cpu:1]"]);
    says(jit(|(a, b): (Array, Array)| a + b).call((second, split)), &["[cpu:2]", "[cpu:0, cpu:1]"]);
}

#[test]
fn buffers_pass_through_a_function_as_they_are() {
    let x = put(&counting(&[8, 32]), &grid(), spec!["x", "y"]);
    assert_eq!(addresses(&jit(|x: Array| x).call(x.clone()).unwrap()), addresses(&x));
}

#[test]
fn device_put_is_the_identity_under_transformations() {
    let (x, rows) = (noise(0, &[3, 8]), grid().sharding(spec!["x"]).unwrap());
    let moved = |x: &Array| device_put(&device_put(x, &rows), &devices(2)[1]);
    assert_close(&jit(|x: Array| moved(&x)).call(x.get(0)).unwrap(), &x.get(0));
    assert_close(&vmap(moved)(&x), &x);
    assert_close(&grad(|x: &Array| vmap(moved)(x).square().sum(..))(&x), &(&x * 2));
}
