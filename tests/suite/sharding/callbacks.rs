//! Callbacks and threads in programs on several devices.

use std::sync::{Arc, Barrier, Mutex};

use tracelo::sharding::{axis_index, psum};

use super::*;
use crate::support::in_child;

#[test]
fn outside_shard_map_a_callback_runs_once_on_whole_arrays() {
    let (seen, x) = (Arc::new(Mutex::new(Vec::new())), put(&counting(&[8]), &grid(), spec!["x"]));
    let reverse = || {
        let seen = seen.clone();
        Callback::new(move |x: &Array| {
            seen.lock().unwrap().push((std::thread::current().id(), values(x)));
            Ok(x.flip(0))
        })
    };
    let (first, third) = (reverse(), reverse().ordered().on_device(&devices(8)[3]));
    let y = jit(|x: Array| third.io(&x, &first.pure(&x, &x)) + x).call(x.clone()).unwrap();
    assert_eq!(values(&y), values(&(&x * 2)));
    let seen = seen.lock().unwrap().clone();
    assert_eq!((seen.len(), &seen[0].1), (2, &values(&x)));
    // The first device is the caller's thread.
    assert!(seen[0].0 == std::thread::current().id() && seen[1].0 != seen[0].0);
    let outside = reverse().on_device(&devices(9)[8]);
    says(jit(|x: Array| outside.pure(&x, &x)).call(x), &["cpu:8", "cpu:7]"]);
}

#[test]
fn inside_shard_map_each_device_calls_in_order() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = seen.clone();
    let note = Callback::new(move |x: &Array| {
        sink.lock().unwrap().extend(values(x));
        Ok(())
    })
    .ordered();
    let local = |x: &Array| {
        fori_loop(0, 3, x.clone(), |_, x| {
            note.debug(&x);
            x + 10
        })
    };
    jit(|x: Array| shard_map(local, &line(&devices(4)), spec!["x"], spec!["x"])(&x))
        .call(counting(&[4]))
        .unwrap();
    for device in [0.0, 1.0, 2.0, 3.0] {
        let own: Vec<f32> =
            seen.lock().unwrap().iter().copied().filter(|value| value % 10.0 == device).collect();
        assert_eq!(own, [device, device + 10.0, device + 20.0]);
    }
    let named = Callback::new(|x: &Array| Ok(x.clone())).on_device(&devices(1)[0]);
    let mapped = shard_map(|x: &Array| named.pure(x, x), &grid(), spec![], spec![]);
    says(mapped(&counting(&[4])).check(), &["cannot name cpu:0"]);
}

#[test]
fn ordered_callbacks_keep_their_order_across_sets_of_devices() {
    in_child(&[], || {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let sink = seen.clone();
        let note = Callback::new(move |x: &Array| {
            sink.lock().unwrap().push(values(x)[0]);
            Ok(())
        })
        .ordered();
        let (f, all) = (jit(|x: Array| note.io(&(), &x)).asynchronous(), devices(4));
        for step in 0..20 {
            let mesh = line([&all[..2], &all[2..], &all][step % 3]);
            f.call(put(&(counting(&[4]) + step), &mesh, spec!["x"])).unwrap();
        }
        tracelo::host::effects_barrier().unwrap();
        assert_eq!(*seen.lock().unwrap(), values(&counting(&[20])));
    });
}

#[test]
fn one_failing_device_releases_the_others() {
    let picky = |x: &Array| if values(x) == [2.0] { Err("two is unwelcome".into()) } else { Ok(x.clone()) };
    let total = shard_map(
        |x: &Array| psum(&pure_callback(picky, x, x), "x"),
        &line(&devices(4)),
        spec!["x"],
        spec![],
    );
    let total = jit(|x: Array| total(&x));
    says(total.call(counting(&[4])), &["two is unwelcome"]);
    assert_eq!(values(&total.call(counting(&[4]) + 3).unwrap()), [18.0]);
}

#[test]
fn the_threads_of_all_devices_are_live_together() {
    let (barrier, passed) = (Arc::new(Barrier::new(8)), Arc::new(Mutex::new(0)));
    let count = passed.clone();
    let meet = Callback::new(move |_: &Array| {
        barrier.wait();
        *count.lock().unwrap() += 1;
        Ok(())
    });
    let body = |id: &Array, token: &Array, _: &()| {
        meet.io(&(), id);
        token.clone()
    };
    let local = |_: &()| thread_map(body, 2, axis_index("x"), &()).expand_dims(0);
    let tokens = jit(|()| shard_map(local, &line(&devices(4)), spec![], spec!["x"])(&())).call(()).unwrap();
    assert_eq!((tokens.to_vec::<i32>().unwrap(), *passed.lock().unwrap()), (vec![0, 1, 2, 3], 8));
}

#[test]
fn the_host_channels_of_a_sharded_module_are_used_once() {
    let (calls, x) = (Arc::new(Mutex::new(0)), put(&counting(&[8]), &grid(), spec!["x"]));
    let count = calls.clone();
    let reverse = Callback::new(move |x: &Array| {
        *count.lock().unwrap() += 1;
        Ok(x.flip(0))
    })
    .ordered();
    let lowered = jit(|x: Array| reverse.io(&x, &x) + x).lower(&x).unwrap();
    let executable = tracelo::Executable::compile(&lowered, &Default::default()).unwrap();
    assert_eq!((values(&executable.call(vec![x]).unwrap()[0]), *calls.lock().unwrap()), (vec![7.0; 8], 1));
}
