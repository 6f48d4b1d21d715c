//! Making, reading, moving and deleting sharded arrays.

use std::ops::Range;

use tracelo::sharding::{
    Target, make_array_from_callback, make_array_from_pieces, make_array_from_process_local_data,
};

use super::*;

fn rows_of(whole: &Array) -> impl Fn(&[Range<usize>]) -> Result<Array> {
    move |index| Ok(whole.get(index[0].clone()))
}

#[test]
fn pieces_come_in_any_order_and_are_shared() {
    let (all, rows) = (devices(2), line(&devices(2)).sharding(spec!["x"]).unwrap());
    let pieces = [device_put(&(counting(&[16]) + 16), &all[1]), device_put(&counting(&[16]), &all[0])];
    let x = make_array_from_pieces(32, None, &rows, &pieces, false).unwrap();
    assert_eq!((values(&x), x.is_committed()), (values(&counting(&[32])), false));
    assert_eq!(addresses(&x), [addresses(&pieces[1])[0], addresses(&pieces[0])[0]]);
    assert!(!x.addressable_shards().unwrap()[0].data().unwrap().is_committed());
}

#[test]
fn bad_pieces_are_errors() {
    let (all, rows) = (devices(3), line(&devices(2)).sharding(spec!["x"]).unwrap());
    let on = |device: usize| device_put(&counting(&[2]), &all[device]);
    let make = |pieces: &[Array]| make_array_from_pieces(4, None, &rows, pieces, true);
    says(make(&[on(0), on(1).astype(DType::I32)]), &["f32", "i32[2]"]);
    says(make(&[on(0)]), &["expected 2", "got 1"]);
    says(make(&[on(1), on(1)]), &["two pieces", "cpu:1"]);
    says(make(&[on(0), on(1).get(..1)]), &["[2]", "f32[1]"]);
    says(make(&[on(0), device_put(&on(1), &rows)]), &["one device", "[cpu:0, cpu:1]"]);
    says(make(&[on(0), on(2)]), &["missing [cpu:1]", "extra [cpu:2]"]);
    says(make_array_from_pieces(4, Some(DType::F64), &rows, &[on(0), on(1)], true), &["f64", "f32[2]"]);
}

#[test]
fn a_callback_is_asked_once_for_each_local_index() {
    let whole = counting(&[8, 2]);
    for (mesh, spec, expected) in [
        (grid(), spec![], &[0][..]),
        (grid(), spec!["x"], &[0, 2, 4, 6]),
        (half_remote(), spec!["x"], &[0, 2]),
    ] {
        let (sharding, mut asked) = (mesh.sharding(spec).unwrap(), Vec::new());
        let x = make_array_from_callback([8, 2], None, &sharding, |index| {
            asked.push(index[0].start);
            rows_of(&whole)(index)
        });
        let x = x.unwrap();
        assert!(asked == expected && x.is_committed());
        assert!(!x.is_fully_addressable() || values(&x) == values(&whole));
    }
    let rows = grid().sharding(spec!["x"]).unwrap();
    says(make_array_from_callback(8, None, &rows, |_| Array::load_npy("/nonexistent.npy")), &["nonexistent"]);
    says(make_array_from_callback(8, None, &rows, |_| Ok(counting(&[3]))), &["[2]", "f32[3]"]);
    let traced = |x: Array| {
        says(make_array_from_callback(8, None, &rows, |_| Ok(x.clone())), &["traced"]);
        x
    };
    jit(traced).call(counting(&[2])).unwrap();
}

#[test]
fn without_local_devices_the_dtype_must_be_given() {
    let remote = line(&half_remote().devices()[2..]).sharding(spec!["x"]).unwrap();
    says(make_array_from_pieces(4, None, &remote, &[], true), &["dtype must be given"]);
    let x = make_array_from_callback(4, Some(DType::I8), &remote, |_| unreachable!()).unwrap();
    assert_eq!((x.dtype(), x.addressable_shards().unwrap().len()), (DType::I8, 0));
}

#[test]
fn process_local_data_is_this_processes_part() {
    let (whole, rows) = (counting(&[8, 2]), grid().sharding(spec!["x"]).unwrap());
    let x = make_array_from_process_local_data([8, 2], &rows, &whole).unwrap();
    assert_eq!((values(&x), x.sharding().unwrap()), (values(&whole), rows.clone()));
    says(make_array_from_process_local_data([16, 2], &rows, &whole), &["[16, 2]", "f32[8,2]"]);
    let x = make_array_from_process_local_data([16, 2], &half_remote().sharding(spec!["x"]).unwrap(), &whole)
        .unwrap();
    assert_eq!(values(x.addressable_shards().unwrap()[1].data().unwrap()), values(&whole.get(4..)));
}

#[test]
fn an_array_that_spans_processes_is_known_but_not_readable() {
    let x = put(&counting(&[4, 3]), &half_remote(), spec!["x"]);
    assert_eq!((x.shape(), x.ndim(), x.size(), x.dtype()), (&[4, 3][..], 2, 12, DType::F32));
    assert!(!x.is_fully_addressable() && put(&1f32.into(), &grid(), spec![]).size() == 1);
    let last = x.global_shards().unwrap().remove(3);
    assert_eq!(format!("{last:?}"), "Shard(device=cpu:3, index=[3..4, 0..3], replica_id=0, data=None)");
    says(x.to_vec::<f32>(), &["gather it first"]);
    says(jit(|y: Array| y + &x).call(1f32.into()), &["gather it first"]);
    says(device_put(&x, &devices(1)[0]).check(), &["gather it first"]);
    assert_eq!(x.to_string(), "Array(shape=[4, 3], dtype=float32)");
    assert_eq!(values(&put(&counting(&[2]), &half_remote(), spec![])), [0.0, 1.0]);
}

#[test]
fn reading_takes_the_first_replicas_once() {
    let pieces: Vec<Array> =
        devices(2).iter().map(|it| device_put(&Array::from([it.id() as f32]), it)).collect();
    let replicated = line(&devices(2)).sharding(spec![]).unwrap();
    assert_eq!(values(&make_array_from_pieces(1, None, &replicated, &pieces, true).unwrap()), [0.0]);
    let x = put(&counting(&[64]), &grid(), spec!["x"]);
    x.copy_to_host_async().unwrap();
    let first = x.as_slice::<f32>().unwrap();
    x.copy_to_host_async().unwrap();
    assert!(std::ptr::eq(first, x.as_slice().unwrap()) && first == values(&counting(&[64])));
    let [kept, converted] = [None, Some(DType::I32)].map(|dtype| x.to_host(dtype).unwrap());
    assert!(std::ptr::eq(first, kept.as_slice().unwrap()) && !converted.is_committed());
    assert_eq!(converted.to_vec::<i32>().unwrap()[63], 63);
}

#[test]
fn a_deleted_array_keeps_only_its_description() {
    for mut x in [put(&counting(&[8]), &grid(), spec!["x"]), counting(&[8])] {
        let (other, sharding) = (x.clone(), x.sharding().unwrap());
        let view = other.as_slice::<f32>().unwrap();
        x.delete();
        x.delete();
        assert!(x.is_deleted() && x.shape() == [8] && x.sharding().unwrap() == sharding && view[7] == 7.0);
        says(x.addressable_shards(), &["f32[8]", "deleted"]);
        says(x.to_vec::<f32>(), &["deleted"]);
        says(x.copy_to_host_async(), &["deleted"]);
        says(x.block_until_ready(), &["deleted"]);
        says((&x + 1).check(), &["deleted"]);
        says(device_put(&x, &sharding).check(), &["deleted"]);
        says(jit(|x: Array| x).call(x.clone()), &["deleted"]);
        assert_eq!(x.to_string(), "Array(shape=[8], dtype=float32)");
    }
}

#[test]
fn donated_shards_are_reused_unless_something_sees_them() {
    let (add, x) = (jit(|x: Array| x + 1).donate(0), put(&counting(&[8, 64]), &grid(), spec![("x", "y")]));
    let (before, from_clone) = (addresses(&x), add.call(x.clone()).unwrap());
    assert!(addresses(&from_clone) != before && values(&x)[0] == 0.0);
    let y = add.call(x).unwrap();
    assert_eq!((addresses(&y), values(&y)), (before, values(&from_clone)));
}

#[test]
fn deleting_reaches_every_handle_and_spares_what_is_being_read() {
    let fresh = || put(&counting(&[8, 64]), &grid(), spec![("x", "y")]) + 0;
    let mut x = fresh();
    let other = x.clone();
    let (view, shard) = (other.as_slice::<f32>().unwrap(), other.addressable_shards().unwrap().remove(0));
    x.delete();
    assert!(other.is_deleted() && view[511] == 511.0 && values(shard.data().unwrap())[63] == 63.0);
    says(other.to_vec::<f32>(), &["deleted"]);
    says((&other + 1).check(), &["deleted"]);

    let add = jit(|x: Array| x + 1).donate(0);
    let y = add.call(fresh()).unwrap();
    let seen = y.addressable_shards().unwrap().remove(0);
    assert_eq!((values(&add.call(y).unwrap())[0], values(seen.data().unwrap())[0]), (2.0, 1.0));
}

#[test]
fn arrays_and_shards_print() {
    let x = put(&arange(0..4), &grid(), spec!["x"]);
    assert_eq!(x.to_string(), "Array([0, 1, 2, 3], dtype=int32)");
    let shard = format!("{:?}", x.addressable_shards().unwrap()[3]);
    assert_eq!(shard, "Shard(device=cpu:3, index=[1..2], replica_id=1, data=Array([1], dtype=int32))");
    assert_eq!(put(&arange(0..32), &grid(), spec!["x"]).to_string(), arange(0..32).to_string());
    let picture = put(&counting(&[2, 2]), &grid(), spec![None, "y"]).visualize_sharding().unwrap();
    assert_eq!(picture, "+---------+---------+\n| 0,2,4,6 | 1,3,5,7 |\n+---------+---------+\n");
}

#[test]
fn device_put_commits_and_shares_what_it_can() {
    let (host, third) = (counting(&[8, 16]), devices(8).remove(3));
    let unmoved = device_put(&host, Target::default());
    assert!(!unmoved.is_committed() && unmoved.sharding().unwrap() == (&Device::default()).into());
    let (moved, scalar) = device_put(&(host.clone(), Array::from(2f32)), &third);
    assert!(moved.is_committed() && scalar.is_committed() && addresses(&moved) == addresses(&host));
    assert_eq!(device_put(&moved, Target::default()).sharding().unwrap(), (&third).into());

    let (rows, same) = (put(&moved, &grid(), spec!["x"]), grid().sharding(spec!["x", None]).unwrap());
    assert_eq!(addresses(&device_put(&rows, &same)), addresses(&rows));
    let copy = device_put(&rows, Target::from(&same).copied());
    assert!(addresses(&copy).iter().all(|address| !addresses(&rows).contains(address)));
    for other in [
        copy,
        put(&rows, &grid(), spec!["y", "x"]),
        put(&rows, &line(&devices(2)), spec![None, "x"]),
        device_put(&rows, &third),
    ] {
        assert_eq!(values(&other), values(&host));
    }
    let large = counting(&[1024, 512]);
    assert_eq!(values(&put(&put(&large, &grid(), spec!["x"]), &grid(), spec!["y", "x"])), values(&large));
}
