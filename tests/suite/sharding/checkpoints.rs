//! Sharded trees in folders. `tests/processes` has those that several processes write.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tracelo::sharding::{restore_checkpoint, save_checkpoint};

use super::*;
use crate::support::in_project;

fn state() -> (Array, Vec<Array>) {
    (counting(&[8, 2]), vec![arange(0..4).astype(DType::BF16), Array::from(7)])
}

fn save_example(folder: &Path) {
    let (matrix, mut others) = state();
    others[0] = put(&others[0], &grid(), spec!["y"]);
    save_checkpoint(folder, &(put(&matrix, &grid(), spec!["x", "y"]), others)).unwrap();
}

fn restore_example(folder: &Path) {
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

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Saves know of each other only through the file system, so these threads stand for processes too.
#[test]
fn saves_and_restores_that_overlap_all_succeed() {
    let (folder, state) = (tempfile::tempdir().unwrap(), |step: i32| vec![Array::from(vec![step; 64]); 2]);
    let folder = folder.path();
    save_checkpoint(folder, &state(0)).unwrap();
    std::thread::scope(|scope| {
        let save = move |saver| {
            (0..40).for_each(|step| save_checkpoint(folder, &state(100 * saver + step)).unwrap())
        };
        let savers = [1, 2, 3].map(|saver| scope.spawn(move || save(saver)));
        while !savers.iter().all(|saver| saver.is_finished()) {
            let restored = restore_checkpoint(folder, &state(0)).unwrap();
            assert_eq!(restored[0].to_vec::<i32>().unwrap(), restored[1].to_vec::<i32>().unwrap());
        }
    });
    assert_eq!(restore_checkpoint(folder, &state(0)).unwrap()[0].to_vec::<i32>().unwrap()[0] % 100, 39);
    save_checkpoint(folder, &state(0)).unwrap();
    assert_eq!(names(folder).len(), 2);
}

#[test]
fn a_save_removes_only_what_a_save_has_written() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("shards-0")).and_then(|()| fs::write(at("shards-0/0.safetensors"), "mine")).unwrap();
    fs::write(at("checkpoint.json"), r#"{"epoch": 3}"#).unwrap();
    says(save_checkpoint(&folder, &state()), &["replaces only a checkpoint"]);
    fs::rename(at("checkpoint.json"), at("mine.json")).unwrap();
    save_example(folder.path());
    crate::support::succeed(
        std::process::Command::new("cp").arg("-R").args([at("shards-1"), at("shards-9")]),
    );
    fs::write(at("shards-1/notes.txt"), "mine").unwrap();
    (0..2).for_each(|_| save_example(folder.path()));
    restore_example(folder.path());
    assert_eq!(
        names(folder.path()),
        ["checkpoint.json", "mine.json", "shards-0", "shards-1", "shards-3", "shards-9"]
    );
    assert_eq!([names(&at("shards-0")), names(&at("shards-1"))], [["0.safetensors"], ["notes.txt"]]);
    assert!(at("shards-9/0.safetensors").exists());
}

#[test]
fn a_save_replaces_a_checkpoint_of_the_first_release_and_is_as_private() {
    let (folder, files) = (tempfile::tempdir().unwrap(), ["checkpoint.json", "shards-0/0.safetensors"]);
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("shards-0")).unwrap();
    for name in files {
        fs::copy(in_project("tests/fixtures/checkpoint-v1").join(name), at(name)).unwrap();
    }
    for (name, mode) in [(files[0], 0o600), (files[1], 0o640), ("shards-0", 0o750)] {
        fs::set_permissions(at(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    save_example(folder.path());
    assert_eq!(names(folder.path()), ["checkpoint.json", "shards-1"]);
    let modes =
        [files[0], "shards-1/0.safetensors", "shards-1"].map(|it| at(it).metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o640, 0o750]);
}

#[test]
fn a_save_into_links_leaves_the_checkpoint_that_they_point_to() {
    let files = ["checkpoint.json", "shards-0/0.safetensors", "shards-0/.tracelo-shards"];
    for (links, has_marker) in
        [(&files[..], true), (&[files[0], "shards-0"], true), (&[files[0], "shards-0"], false)]
    {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [original, copy] = folders.each_ref().map(|it| it.path());
        save_checkpoint(original, &Array::from(1)).unwrap();
        if !has_marker {
            fs::remove_file(original.join(files[2])).unwrap();
        }
        for link in links {
            fs::create_dir_all(copy.join(link).parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(original.join(link), copy.join(link)).unwrap();
        }
        let before = names(&original.join("shards-0"));
        for value in [2, 3] {
            save_checkpoint(copy, &Array::from(value)).unwrap();
            let restored =
                |folder: &Path| restore_checkpoint(folder, &Array::from(0)).unwrap().item::<i32>().unwrap();
            assert_eq!([original, copy].map(restored), [1, value]);
        }
        assert_eq!(names(&original.join("shards-0")), before);
    }
}
