//! Sharded trees in folders. `tests/processes` has those that several processes write.

use tracelo::sharding::{restore_checkpoint, save_checkpoint};

use super::*;
use crate::support::in_project;

fn state() -> (Array, Vec<Array>) {
    (counting(&[8, 2]), vec![arange(0..4).astype(DType::BF16), Array::from(7)])
}

fn save_example(folder: &std::path::Path) {
    let (matrix, mut others) = state();
    others[0] = put(&others[0], &grid(), spec!["y"]);
    save_checkpoint(folder, &(put(&matrix, &grid(), spec!["x", "y"]), others)).unwrap();
}

fn restore_example(folder: &std::path::Path) {
    let mut like = state().map_leaves(Array::zeros_like);
    like.0 = put(&like.0, &line(&devices(2)), spec!["x"]);
    let restored = restore_checkpoint(folder, &like).unwrap();
    assert_eq!(restored.0.sharding().unwrap(), like.0.sharding().unwrap());
    assert_close(&restored, &state());
}

#[test]
fn a_checkpoint_replaces_the_last_and_restores_on_another_mesh() {
    let folder = tempfile::tempdir().unwrap();
    save_checkpoint(&folder, &counting(&[3])).unwrap();
    save_example(folder.path());
    restore_example(folder.path());
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    says(restore_checkpoint(&folder, &(counting(&[8, 3]), state().1)), &["8", "3"]);
    says(restore_checkpoint(folder.path().join("none"), &state()), &["checkpoint.json"]);
}

/// The fixture is what `save_example` wrote in format 1. Never write it again.
#[test]
fn a_checkpoint_of_the_first_format_still_opens() {
    restore_example(&in_project("tests/fixtures/checkpoint-v1"));
}
