//! Meshes, specs and shardings.

use std::collections::HashSet;
use std::ops::Range;

use tracelo::sharding::{AxisType, CustomSharding, make_array_from_pieces};

use super::*;

#[test]
fn a_mesh_is_its_devices_names_and_types() {
    let (all, mesh) = (devices(8), grid());
    let reversed: Vec<Device> = all.iter().rev().cloned().collect();
    let others = [
        Mesh::new(&reversed, [4, 2], &["x", "y"]),
        Mesh::new(&all, [4, 2], &["x", "z"]),
        Mesh::new(&all, [2, 4], &["x", "y"]),
        mesh.with_axis_types(&[AxisType::Auto, AxisType::Manual]),
        Ok(grid()),
        Ok(grid()),
    ];
    assert_eq!(others.into_iter().map(Result::unwrap).collect::<HashSet<_>>().len(), 5);
    says(Mesh::new(&all, [3, 2], &["x", "y"]), &["6 devices", "not 8"]);
    says(Mesh::new(&all, [4, 2], &["x"]), &["2 names"]);
    says(Mesh::new(&all, [4, 2], &["x", "x"]), &["\"x\" is repeated"]);
    says(Mesh::new(&[all[1].clone(), all[1].clone()], 2, &["x"]), &["cpu:1 is repeated"]);
    says(mesh.with_axis_types(&[AxisType::Auto]), &["2 axes", "1 types"]);
}

#[test]
fn a_bad_spec_is_an_error() {
    says(grid().sharding(spec!["z"]), &["no axis \"z\""]);
    says(grid().sharding(spec!["x", ("y", "x")]), &["\"x\" is used twice"]);
    says(put(&counting(&[8]), &grid(), spec!["x", None]).check(), &["2 entries", "1 axes"]);
}

#[test]
fn extents_must_divide_evenly() {
    let sharding = grid().sharding(spec![None, ("x", "y")]).unwrap();
    assert_eq!(sharding.shard_shape(&[3, 16, 5]).unwrap(), [3, 2, 5]);
    assert_eq!(device_put(&counting(&[3, 0]), &sharding).to_vec::<f32>().unwrap().len(), 0);
    let (_, second) = device_put(&(counting(&[1, 8]), counting(&[1, 12])), &sharding);
    says(second.check(), &["argument 1", "axis 1", "extent 12", "8 does not divide"]);
}

#[test]
fn each_device_has_the_index_and_replica_id_of_its_place() {
    let (zeros, pairs, alternate) = ([0; 8], [0, 0, 1, 1, 2, 2, 3, 3], [0, 1, 0, 1, 0, 1, 0, 1]);
    let each = [0, 1, 2, 3, 4, 5, 6, 7];
    for (spec, shape, rows, columns, replicas) in [
        (spec!["x", "y"], [2, 1], pairs.map(|it| 2 * it), alternate, zeros),
        (spec!["x"], [2, 2], pairs.map(|it| 2 * it), zeros, alternate),
        (spec!["y"], [4, 2], alternate.map(|it| 4 * it), zeros, pairs),
        (spec![None, "y"], [8, 1], zeros, alternate, pairs),
        (spec![("x", "y")], [1, 2], each, zeros, zeros),
        (spec![("y", "x")], [1, 2], [0, 4, 1, 5, 2, 6, 3, 7], zeros, zeros),
        (spec![], [8, 2], zeros, zeros, each),
    ] {
        let whole = counting(&[8, 2]);
        let x = put(&whole, &grid(), spec.clone());
        let seen = shard_map(|x: &Array| x.expand_dims(0), &grid(), spec, spec![("x", "y")])(&x);
        assert_eq!(x.addressable_shards().unwrap().len(), 8);
        for (d, shard) in x.addressable_shards().unwrap().iter().enumerate() {
            let index = [rows[d]..rows[d] + shape[0], columns[d]..columns[d] + shape[1]];
            assert_eq!((shard.device().id(), shard.index().unwrap()), (d, &index[..]));
            assert_eq!(shard.replica_id().unwrap(), replicas[d]);
            let (data, expected) = (shard.data().unwrap(), whole.get((index[0].clone(), index[1].clone())));
            assert!(data.is_committed() && data.sharding().unwrap() == shard.device().into());
            assert_eq!([values(data), values(&seen.get(d))], [values(&expected), values(&expected)]);
        }
    }
}

#[test]
fn replication_and_equivalence_go_by_the_index_map() {
    let (one, thin) = (Sharding::from(&devices(3)[2]), Mesh::new(&devices(4), [4, 1], &["x", "y"]).unwrap());
    assert_eq!(
        (one.indices(&[3, 2]).unwrap(), one.replica_ids(&[3, 2]).unwrap()),
        (vec![vec![0..3, 0..2]], vec![0])
    );
    let [short, long, other] =
        [spec!["x"], spec!["x", None], spec!["y"]].map(|it| thin.sharding(it).unwrap());
    assert!(one.is_fully_replicated() && other.is_fully_replicated() && !short.is_fully_replicated());
    assert!(short != long && short.is_equivalent_to(&long, 2) && !short.is_equivalent_to(&other, 2));
    assert!(line(one.devices()).sharding(spec!["x"]).unwrap().is_equivalent_to(&one, 1));
    let reversed: Vec<Device> = devices(4).into_iter().rev().collect();
    assert!(!short.is_equivalent_to(&line(&reversed).sharding(spec!["x"]).unwrap(), 1));
}

/// The first element on one device, and the rest on another.
struct Lopsided {
    has_indices: bool,
}

impl CustomSharding for Lopsided {
    fn name(&self) -> String {
        "Lopsided".into()
    }

    fn devices(&self) -> Vec<Device> {
        devices(2)
    }

    fn indices(&self, shape: &[usize]) -> Option<Vec<Vec<Range<usize>>>> {
        self.has_indices.then(|| [0..1, 1..shape[0]].map(|range| vec![range]).into())
    }
}

#[test]
fn a_custom_sharding_says_what_it_lacks() {
    let x = device_put(&counting(&[3]), &Sharding::custom(Lopsided { has_indices: true }).unwrap());
    let shards = x.addressable_shards().unwrap();
    assert_eq!((values(&x), values(&(&x + 1))), (vec![0.0, 1.0, 2.0], vec![1.0, 2.0, 3.0]));
    says(shards[1].replica_id(), &["Lopsided", "no replica ids"]);
    assert_eq!(format!("{:?}", shards[1]), "Shard(device=cpu:1, data=Array([1.0, 2.0], dtype=float32))");

    let (opaque, pieces) = (Sharding::custom(Lopsided { has_indices: false }).unwrap(), shards.iter());
    let pieces: Vec<Array> = pieces.map(|shard| shard.data().unwrap().clone()).collect();
    let x = make_array_from_pieces(3, None, &opaque, &pieces, true).unwrap();
    says(x.addressable_shards().unwrap()[0].index(), &["Lopsided", "no index map"]);
    assert_eq!(x.to_string(), "Array(shape=[3], dtype=float32)");
}
