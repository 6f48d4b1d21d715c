//! Colocated objects, and saved functions.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tracelo::colocated::{
    ArraySpec, Colocated, ColocatedObject, colocated, from_bytes, register_colocated, to_bytes,
};

use super::*;

#[test]
fn state_round_trips_by_name_and_device_id() {
    let (client, rows) = (Client::cpu(8), grid().sharding(spec!["x", None]).unwrap());
    let state = (
        grid(),
        rows.clone(),
        ArraySpec::new([4, 3], DType::BF16, &rows).unwrap(),
        Sharding::from(&devices(8)[5]),
    );
    let bytes = to_bytes(&state).unwrap();
    assert_eq!(from_bytes::<(Mesh, Sharding, ArraySpec, Sharding)>(&bytes, &client).unwrap(), state);
    says(from_bytes::<Mesh>(&to_bytes(&grid()).unwrap(), &Client::cpu(4)), &["id 4"]);
    let foreign = Client::with_topology(vec![DeviceDescription::new("npu"); 8]);
    says(from_bytes::<Mesh>(&to_bytes(&grid()).unwrap(), &foreign), &["npu:0", "not a CPU"]);
    (0..bytes.len()).for_each(|cut| assert!(from_bytes::<Mesh>(&bytes[..cut], &client).is_err()));

    register_colocated("scale", |(to, factor): &(Sharding, f32), x: Array| {
        Ok(device_put(&(x * *factor), to))
    })
    .unwrap();
    let saved =
        Colocated::<Array, Array>::registered("scale", &(&rows, 3f32), &client).unwrap().to_bytes().unwrap();
    let y = Colocated::<Array, Array>::from_bytes(&saved, &client).unwrap().call(counting(&[4, 1])).unwrap();
    assert_eq!((values(&y), y.sharding().unwrap()), (vec![0.0, 3.0, 6.0, 9.0], rows));
    says(Colocated::<Array, Array>::registered("absent", &(), &client), &["\"absent\"", "registered"]);
    says(Colocated::<(), ()>::from_bytes(&saved, &client), &["other types"]);
    says(colocated("closure", |()| Ok(())).to_bytes(), &["cannot be saved"]);
}

#[test]
fn what_repeats_is_stored_once() {
    let [a, b] = [spec!["x"], spec!["y"]].map(|spec| grid().sharding(spec).unwrap());
    let [one, same, two] = [vec![&a], vec![&a, &a], vec![&a, &b]].map(|all| to_bytes(&all).unwrap().len());
    assert!(one < same && same < two && two < 2 * one, "{one} {same} {two}");
}

struct Counter {
    value: AtomicI32,
    sharding: Sharding,
    events: Arc<Mutex<Vec<&'static str>>>,
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.events.lock().unwrap().push("dropped");
    }
}

fn counter(events: &Arc<Mutex<Vec<&'static str>>>) -> ColocatedObject<Counter> {
    let events = events.clone();
    ColocatedObject::new(move || {
        events.lock().unwrap().push("built");
        Ok(Counter { value: 5.into(), sharding: grid().sharding(spec![])?, events })
    })
}

fn adder(object: &ColocatedObject<Counter>) -> Colocated<Array, Array> {
    object.method("add", |it, x: Array| Ok(Array::from(it.value.fetch_add(x.item()?, SeqCst)) + x))
}

#[test]
fn methods_share_one_instance() {
    let events = Arc::default();
    let (object, other) = (counter(&events), counter(&events));
    let add = |object| adder(object).call(1.into()).unwrap().item::<i32>().unwrap();
    let read =
        object.method("read", |it, ()| Ok(device_put(&Array::from(it.value.load(SeqCst)), &it.sharding)));
    assert!(events.lock().unwrap().is_empty());
    assert_eq!([add(&object), add(&object), add(&other)], [6, 7, 6]);
    says(read.call(()), &["specialize_devices"]);
    let value = read.specialize_devices(&devices(8)).unwrap().call(()).unwrap();
    assert_eq!((value.item::<i32>().unwrap(), value.sharding().unwrap().devices().len()), (7, 8));
}

#[test]
fn an_instance_is_built_once_and_dropped_after_its_calls() {
    let events = Arc::default();
    drop(counter(&events));
    let object = counter(&events);
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| adder(&object).call(1.into()).unwrap())))
    });
    let gate = Arc::new(Mutex::new(()));
    let (inner, closed) = (gate.clone(), gate.lock().unwrap());
    let wait = object.method("wait", move |it, _: Array| {
        Ok(Array::from(inner.lock().map(|_| it.value.load(SeqCst)).unwrap()))
    });
    let pending = wait.specialize_results(|x| Ok(x.clone())).unwrap().call(0.into()).unwrap();
    drop((wait, object));
    assert_eq!(*events.lock().unwrap(), ["built"]);
    drop(closed);
    assert_eq!(
        (pending.item::<i32>().unwrap(), events.lock().unwrap().clone()),
        (9, vec!["built", "dropped"])
    );
}

#[test]
fn a_failed_constructor_is_not_tried_again() {
    static TRIES: AtomicI32 = AtomicI32::new(0);
    let object = ColocatedObject::<()>::new(|| Err(format!("try {}", TRIES.fetch_add(1, SeqCst)).into()));
    let echo = object.method("echo", |(), x: Array| Ok(x));
    for _ in 0..2 {
        says(echo.call(0.into()), &["constructing", "try 0"]);
    }
}

#[test]
fn the_state_of_the_process_lasts_across_functions_and_is_never_saved() {
    static CALLS: AtomicI32 = AtomicI32::new(0);
    let count = |_: &(), x: Array| Ok(x + CALLS.fetch_add(1, SeqCst));
    ["count", "count_too"].into_iter().for_each(|name| register_colocated(name, count).unwrap());
    let client = Client::cpu(1);
    let [first, second] =
        ["count", "count_too"].map(|name| Colocated::<Array, Array>::registered(name, &(), &client).unwrap());
    let saved = first.to_bytes().unwrap();
    let restored = Colocated::<Array, Array>::from_bytes(&saved, &client).unwrap();
    assert_eq!(
        [&first, &second, &restored].map(|it| it.call(0.into()).unwrap().item::<i32>().unwrap()),
        [0, 1, 2]
    );
    assert_eq!(first.to_bytes().unwrap(), saved);
}
