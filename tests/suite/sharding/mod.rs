//! Sharded arrays, the partitioner, `shard_map` and colocated code.

mod arrays;
mod callbacks;
mod checkpoints;
mod colocated;
mod colocated_state;
mod computation;
mod manual;
mod meshes;
mod nested;
mod properties;
mod random_maps;
mod varying;

use tracelo::Result;
use tracelo::prelude::*;
use tracelo::sharding::PartitionSpec;
use tracelo::sharding::{Device, DeviceDescription};

use crate::support::says;

type Function = fn(&Array) -> Array;

pub fn devices(count: usize) -> Vec<Device> {
    Client::cpu(count).devices()
}

/// Eight devices, as x = 4 by y = 2.
fn grid() -> Mesh {
    Mesh::new(&devices(8), [4, 2], &["x", "y"]).unwrap()
}

pub fn line(devices: &[Device]) -> Mesh {
    Mesh::new(devices, devices.len(), &["x"]).unwrap()
}

/// Four devices, of which the last two belong to another process.
fn half_remote() -> Mesh {
    line(
        &Client::with_topology([0, 0, 1, 1].map(|it| DeviceDescription::new("cpu").in_process(it))).devices(),
    )
}

fn put(x: &Array, mesh: &Mesh, spec: PartitionSpec) -> Array {
    device_put(x, &mesh.sharding(spec).unwrap())
}

/// 0, 1, 2, ... as `f32`.
fn counting(shape: &[usize]) -> Array {
    Array::new(shape, (0..shape.iter().product()).map(|value: usize| value as f32).collect())
}

fn noise(seed: u64, shape: &[usize]) -> Array {
    let count = shape.iter().product::<usize>() as u64;
    Array::new(shape, (0..count).map(|at| ((at * at + 7 * seed + 1) as f64 * 0.7311).sin()).collect())
}

fn values(x: &Array) -> Vec<f32> {
    x.to_vec().unwrap()
}

/// Where each addressable shard's memory is.
fn addresses(x: &Array) -> Vec<usize> {
    let shards = x.addressable_shards().unwrap();
    shards.iter().map(|shard| shard.data().unwrap().as_slice::<f32>().unwrap().as_ptr().addr()).collect()
}

#[track_caller]
fn assert_close<T: Tree>(got: &T, want: &T) {
    assert_eq!(got.leaves().len(), want.leaves().len());
    for (got, want) in got.leaves().iter().zip(want.leaves()) {
        let [a, b] = [got, &want].map(|x| x.astype(DType::F64).to_vec::<f64>().unwrap());
        assert_eq!((got.shape(), got.dtype()), (want.shape(), want.dtype()));
        let scale = b.iter().fold(1.0f64, |most, value| most.max(value.abs()));
        assert!(a.iter().zip(&b).all(|(a, b)| (a - b).abs() <= 1e-11 * scale), "{got}\nis not\n{want}");
    }
}
