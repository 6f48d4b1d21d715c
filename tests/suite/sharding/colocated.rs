//! Finding CPU devices, and calling colocated functions.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};

use tracelo::colocated::{ArraySpec, Colocated, colocated, colocated_cpu_devices, colocated_cpu_mesh};
use tracelo::sharding::{AxisType, make_array_from_pieces};

use super::*;

fn topology(entries: &[(&str, Option<usize>)]) -> Vec<Device> {
    let describe = |&(kind, place): &(&str, Option<usize>)| {
        place.into_iter().fold(DeviceDescription::new(kind), DeviceDescription::colocated_at)
    };
    Client::with_topology(entries.iter().map(describe)).devices()
}

fn cpu_ids(devices: &[Device]) -> Result<Vec<usize>> {
    let found = colocated_cpu_devices(devices)?;
    assert!(found.iter().all(|device| device.kind() == "cpu"));
    Ok(found.iter().map(Device::id).collect())
}

fn rows() -> Array {
    put(&counting(&[4]), &line(&devices(2)), spec!["x"])
}

fn same_specs(function: Colocated<Array, Array>) -> Colocated<Array, Array> {
    function.specialize_results(|x| Ok(x.clone())).unwrap()
}

#[test]
fn cpu_devices_are_found_by_colocation_id_or_else_in_order() {
    let all = topology(&[
        ("npu", Some(5)),
        ("npu", Some(6)),
        ("npu", Some(7)),
        ("npu", Some(8)),
        ("cpu", Some(6)),
        ("cpu", Some(5)),
        ("cpu", Some(8)),
        ("cpu", Some(8)),
    ]);
    assert_eq!(cpu_ids(&all[..2]).unwrap(), [5, 4]);
    says(cpu_ids(&all[2..3]), &["no CPU device", "npu:2"]);
    says(cpu_ids(&all[3..4]), &["npu:3", "[cpu:6, cpu:7]"]);
    let plain = topology(&[("npu", None), ("npu", None), ("npu", None), ("cpu", None), ("cpu", None)]);
    assert_eq!((cpu_ids(&plain[..2]).unwrap(), cpu_ids(&[]).unwrap()), (vec![3, 4], vec![]));
    says(cpu_ids(&plain[..3]), &["too few", "npu:2"]);
    assert_eq!(cpu_ids(&topology(&[("npu", Some(1)), ("npu", Some(0))])).unwrap(), [0, 1]);
    assert_eq!(cpu_ids(&devices(4)[2..]).unwrap(), [2, 3]);
}

#[test]
fn a_mesh_maps_to_one_shared_mesh_that_keeps_the_shards() {
    let all = topology(&[("npu", Some(0)), ("npu", Some(1)), ("cpu", Some(1)), ("cpu", Some(0))]);
    let on = |devices: &[Device]| {
        Mesh::new(devices, [2, 1], &["x", "y"])?.with_axis_types(&[AxisType::Auto, AxisType::Manual])
    };
    let (mesh, expected) = (on(&all[..2]).unwrap(), on(&[all[3].clone(), all[2].clone()]).unwrap());
    let found = colocated_cpu_mesh(&mesh).unwrap();
    let in_trace = |()| assert!(std::ptr::eq(found.devices(), colocated_cpu_mesh(&mesh).unwrap().devices()));
    jit(in_trace).call(()).unwrap();
    assert!(
        found == expected
            && Arc::ptr_eq(&colocated_cpu_devices(&all).unwrap(), &colocated_cpu_devices(&all).unwrap())
    );
    let x = put(&counting(&[4]), &mesh, spec!["x"]);
    let [before, after] = [&x, &put(&x, &found, spec!["x"])].map(|x| x.addressable_shards().unwrap());
    for ((before, after), device) in before.iter().zip(&after).zip(expected.devices()) {
        assert_eq!((after.device(), after.index().unwrap()), (device, before.index().unwrap()));
        assert_eq!(values(after.data().unwrap()), values(before.data().unwrap()));
    }
    // The cache of meshes holds no more than 1024.
    let other = |number: usize| Mesh::new(&all[..1], 1, &[&number.to_string()]).unwrap();
    (0..1024).for_each(|number| drop(colocated_cpu_mesh(&other(number)).unwrap()));
    assert!(!std::ptr::eq(found.devices(), colocated_cpu_mesh(&mesh).unwrap().devices()));
}

#[test]
fn a_function_takes_and_gives_concrete_trees() {
    let inspect = colocated("inspect", |(x, key): (Array, Array)| {
        let pieces: Vec<Array> =
            x.addressable_shards()?.iter().map(|shard| shard.data().unwrap().flip(0)).collect();
        let flipped = make_array_from_pieces(4, None, &x.sharding()?, &pieces, false)?;
        Ok((flipped, jit(|x: Array| x.sum(..)).call(x)?, key, Array::from("héllo".as_bytes())))
    });
    let key = put(&random::key(3), &line(&devices(2)), spec![]);
    for _ in 0..2 {
        let results = inspect.call((rows(), key.clone())).unwrap();
        assert!(results.leaves().iter().all(Array::is_committed));
        assert_eq!((values(&results.0), values(&results.1)), (vec![1.0, 0.0, 3.0, 2.0], vec![6.0]));
        assert_close(&random::bits(&results.2, 2, DType::U32), &random::bits(&random::key(3), 2, DType::U32));
        assert_eq!(results.3.as_slice::<u8>().unwrap(), "héllo".as_bytes());
    }
    let refused = |x: &Array| {
        says(inspect.call((x.clone(), key.clone())), &["\"inspect\"", "traced", file!()]);
        x.clone()
    };
    jit(|x: Array| refused(&x)).call(rows()).unwrap();
    grad(|x: &Array| refused(x).sum(..))(&rows()).check().unwrap();
    vmap(refused)(&rows()).check().unwrap();
    shard_map(refused, &line(&devices(2)), spec![], spec![])(&rows()).check().unwrap();
}

#[test]
fn arguments_share_their_devices_unless_those_are_specified() {
    let add = colocated("add", |(x, y): (Array, Array)| {
        let mut pieces = Vec::new();
        for shard in x.addressable_shards()? {
            let other =
                y.addressable_shards()?.into_iter().find(|other| other.device() == shard.device()).unwrap();
            pieces.push(shard.data().unwrap() + other.data().unwrap());
        }
        Ok(make_array_from_pieces(2, None, &y.sharding()?, &pieces, true)?)
    });
    let all = devices(2);
    let x = put(&Array::from([0f32, 2.0]), &line(&all), spec!["x"]);
    let y = put(&Array::from([4f32, 8.0]), &line(&[all[1].clone(), all[0].clone()]), spec!["x"]);
    let fixed = add.specialize_devices(&all).unwrap();
    assert_eq!(values(&fixed.call((x.clone(), y.clone())).unwrap()), [6.0, 8.0]);
    says(add.call((x.clone(), y)), &["[cpu:0, cpu:1]", "[cpu:1, cpu:0]"]);
    says(fixed.call((x, counting(&[2]))), &["[cpu:0, cpu:1]", "[cpu:0]"]);
    says(fixed.specialize_devices(&all), &["devices fixed already"]);
    says(colocated("idle", |()| Ok(())).call(()), &["no array"]);
}

#[test]
fn there_is_one_specialization_for_each_kind_of_argument() {
    let (echo, asked) = (colocated("echo", |x: Array| Ok(x)), Arc::new(AtomicUsize::new(0)));
    let count = asked.clone();
    let declared = echo
        .specialize_results(move |x| {
            ArraySpec::of(x).map(|spec| spec.placeholder()).inspect(|_| _ = count.fetch_add(1, SeqCst))
        })
        .unwrap();
    let whole = || put(&rows(), &line(&devices(2)), spec![]);
    for (x, expected) in [(rows(), 1), (rows(), 1), (whole(), 2), (whole(), 2)] {
        [&echo, &declared].iter().for_each(|it| assert_eq!(values(&it.call(x.clone()).unwrap()), values(&x)));
        assert_eq!([echo.specializations(), declared.specializations(), asked.load(SeqCst)], [expected; 3]);
    }
    says(declared.specialize_results(|x| Ok(x.clone())), &["output specs fixed already"]);
}

#[test]
fn only_a_call_that_learns_its_specs_waits() {
    for is_declared in [false, true] {
        let (gate, runs) = (Arc::new(Mutex::new(())), Arc::new(Mutex::new(Vec::new())));
        let (inner, log) = (gate.clone(), runs.clone());
        let mut step = colocated("step", move |x: Array| {
            drop(inner.lock());
            log.lock().unwrap().push(values(&x)[0]);
            Ok(x + 1)
        });
        if is_declared {
            step = same_specs(step);
        } else {
            assert!(step.call(rows()).unwrap().is_ready());
            assert_eq!(runs.lock().unwrap().drain(..).count(), 1);
        }
        let closed = gate.lock().unwrap();
        let (chained, last) =
            (step.call(step.call(rows()).unwrap()).unwrap(), step.call(rows() + 7).unwrap());
        chained.copy_to_host_async().unwrap();
        assert!(!chained.is_ready() && chained.shape() == [4] && runs.lock().unwrap().is_empty());
        drop(closed);
        assert!(last.block_until_ready().unwrap().is_ready());
        assert_eq!((values(&(chained * 2))[0], &runs.lock().unwrap()[..]), (4.0, &[0.0, 1.0, 7.0][..]));
    }
}

#[test]
fn calls_from_different_threads_overlap() {
    let barrier = Barrier::new(3);
    let meet = same_specs(colocated("meet", move |x: Array| Ok(x + i32::from(barrier.wait().is_leader()))));
    let threads = |scope: &mut Vec<f32>| {
        std::thread::scope(|all| {
            let started: Vec<_> =
                (0..3).map(|_| all.spawn(|| values(&meet.call(rows()).unwrap())[0])).collect();
            scope.extend(started.into_iter().map(|thread| thread.join().unwrap()));
        })
    };
    let mut leaders = Vec::new();
    threads(&mut leaders);
    assert_eq!(leaders.iter().sum::<f32>(), 1.0);
}

#[test]
fn broken_specs_show_both_sides() {
    let clip = colocated("clip", |x: Array| Ok(if values(&x)[0] > 0.0 { x.astype(DType::I32) } else { x }));
    let fixed = clip.specialize_arguments(&rows()).unwrap();
    says(fixed.call(counting(&[4])), &["arguments", "spec![\"x\"]", "f32[4] with cpu:0"]);
    says(fixed.specialize_arguments(&rows()), &["input specs fixed already"]);
    fixed.call(rows()).unwrap();
    for function in [fixed, same_specs(clip)] {
        says(function.call(rows() + 1).unwrap().block_until_ready(), &["results", "f32[4]", "i32[4]"]);
    }
}

#[test]
fn a_failure_surfaces_with_its_cause_and_later_calls_work() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let moody = colocated("moody", |x: Array| match CALLS.fetch_add(1, SeqCst) {
        0 => Err(std::io::Error::other("no disk").into()),
        2 => panic!("out of patience"),
        _ => Ok(x),
    });
    let error = moody.call(rows()).unwrap_err();
    assert!(
        std::error::Error::source(&error).unwrap().is::<std::io::Error>()
            && error.location().unwrap().0 == file!()
    );
    assert!(moody.call(rows()).unwrap().is_ready());
    let failed = moody.call(rows()).unwrap();
    says(moody.call(failed.clone()).unwrap().to_vec::<f32>(), &["\"moody\"", "out of patience"]);
    says((failed + 1).check(), &["out of patience"]);
    assert_eq!(values(&moody.call(rows()).unwrap()), values(&rows()));
    let other = colocated("other", |_: Array| Ok(Array::from(CALLS.load(SeqCst) as f32)));
    assert_eq!(values(&other.call(rows()).unwrap()), [4.0]);
}
