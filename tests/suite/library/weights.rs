//! Checkpoints as others publish them.

use std::path::Path;

use tracelo::prelude::*;
use tracelo::{Safetensors, load_npz, load_safetensors, save_npz, save_safetensors};

use crate::support::{in_project, oracle_python, says, succeed};

fn python(folder: &Path, script: &str) {
    let imports = "import json, ml_dtypes, numpy as np; from safetensors import safe_open, numpy as st";
    succeed(oracle_python().current_dir(folder).args(["-c", &format!("{imports}\n{script}")]));
}

fn every_dtype() -> Vec<(String, Array)> {
    use DType::*;
    let narrow = [
        Bool,
        I2,
        I4,
        U2,
        U4,
        F4E2M1FN,
        F6E2M3FN,
        F6E3M2FN,
        F8E3M4,
        F8E4M3,
        F8E4M3FN,
        F8E4M3FNUZ,
        F8E4M3B11FNUZ,
        F8E5M2,
        F8E5M2FNUZ,
        F8E8M0FNU,
    ];
    let dtypes =
        narrow.into_iter().chain([I8, I16, I32, I64, U8, U16, U32, U64, BF16, F16, F32, F64, C64, C128]);
    let arrays =
        |dtype| [0, 3, 8].map(|len| (format!("{dtype}.{len}"), (arange(0..len) % 3 + 1).astype(dtype)));
    dtypes.flat_map(arrays).collect()
}

#[test]
fn every_dtype_survives_and_the_first_file_that_held_them_still_opens() {
    let (file, arrays) = (tempfile::NamedTempFile::new().unwrap(), every_dtype());
    Safetensors::save(&file, arrays.iter().map(|(name, array)| (name, array)), [("step", "7 \"é\"")])
        .unwrap();
    for path in [file.path(), &in_project("tests/fixtures/dtypes-v1.safetensors")] {
        let file = Safetensors::open(path).unwrap();
        assert_eq!(*file.metadata(), [("step".into(), "7 \"é\"".into())].into());
        assert_eq!(file.names().count(), arrays.len());
        arrays
            .iter()
            .for_each(|(name, array)| assert_eq!(file.get(name).unwrap().to_string(), array.to_string()));
    }
    python(
        Path::new("."),
        &format!(
            "f = safe_open({:?}, 'np'); assert f.get_tensor('c128.3').tolist() == [[1, 0], [2, 0], [3, 0]]",
            file.path()
        ),
    );
}

#[test]
fn four_bit_floats_have_their_first_element_in_the_low_bits() {
    let (file, header) = (
        tempfile::NamedTempFile::new().unwrap(),
        br#"{"w":{"dtype":"F4","shape":[4],"data_offsets":[0,2]}}"#,
    );
    std::fs::write(&file, [&header.len().to_le_bytes()[..], header, &[0x21, 0x7f]].concat()).unwrap();
    assert_eq!(
        load_safetensors(&file).unwrap()["w"].astype(DType::F32).to_vec::<f32>().unwrap(),
        [0.5, 1.0, -6.0, 6.0]
    );
}

#[test]
fn shards_are_found_by_their_index() {
    let folder = tempfile::tempdir().unwrap();
    python(
        folder.path(),
        "st.save_file({'a': np.arange(3, dtype='i2'), 'unlisted': np.ones(1)}, 'one.safetensors', {'format': 'pt'})
st.save_file({'b': np.ones((2, 1), ml_dtypes.bfloat16)}, 'two.safetensors')
shards = {'a': 'one.safetensors', 'b': 'two.safetensors'}
json.dump({'metadata': {'total_size': 10}, 'weight_map': shards}, open('model.safetensors.index.json', 'w', encoding='utf-8-sig'))",
    );
    let file = Safetensors::open(folder.path()).unwrap();
    assert_eq!((file.names().collect(), &*file.metadata()["format"]), (vec!["a", "b"], "pt"));
    assert_eq!(file.get("a").unwrap().to_vec::<i16>().unwrap(), [0, 1, 2]);
    assert_eq!(file.get("b").unwrap().to_string(), ones([2, 1], DType::BF16).to_string());
    says(file.get("c"), &["no array named \"c\""]);

    for (shard, fault) in
        [("two.safetensors", "has no \"a\""), ("three.safetensors", "three.safetensors"), ("../x", "outside")]
    {
        std::fs::write(
            folder.path().join("model.safetensors.index.json"),
            format!(r#"{{"weight_map": {{"a": "{shard}"}}}}"#),
        )
        .unwrap();
        says(Safetensors::open(folder.path()), &[fault]);
    }
}

#[test]
fn damaged_checkpoints_name_their_fault() {
    let file = tempfile::NamedTempFile::new().unwrap();
    save_safetensors(&file, [("w", &ones(100, DType::F32))]).unwrap();
    let (whole, open) = (std::fs::read(&file).unwrap(), Safetensors::open(&file).unwrap());
    for (bytes, fault) in [
        (&whole[..whole.len() - 1], "400 bytes of data, but 399"),
        (&whole[..20], "header is cut off"),
        (b"", "too short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ] {
        std::fs::write(&file, bytes).unwrap();
        says(load_safetensors(&file), &[fault]);
        assert_eq!(
            open.get("w").unwrap_err().kind(),
            tracelo::ErrorKind::Io,
            "a file that shrinks is no crash"
        );
    }
}

#[test]
fn npz_files_pass_both_ways() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    save_npz(path("ours.npz"), [("é/x", &arange(0..6).reshape([2, 3])), ("none", &zeros(0, DType::C64))])
        .unwrap();
    python(
        folder.path(),
        "ours = np.load('ours.npz'); assert ours['é/x'].tolist() == [[0, 1, 2], [3, 4, 5]] and ours['none'].dtype == 'c8'
np.savez_compressed('theirs.npz', ours['é/x'].T, w=np.float16(2)); np.savez('text.npz', words=np.array(['a']))",
    );
    let theirs = load_npz(path("theirs.npz")).unwrap();
    assert_eq!(theirs["arr_0"].to_vec::<i32>().unwrap(), [0, 3, 1, 4, 2, 5]);
    assert_eq!(theirs["w"].to_string(), full((), 2, DType::F16).to_string());
    says(load_npz(path("text.npz")), &["words.npy", "not a number type"]);
    says(save_npz(path("ours.npz"), [("w", &ones(2, DType::I4))]), &["i4", "safetensors"]);

    let mut bytes = std::fs::read(path("ours.npz")).unwrap();
    let five = bytes.windows(8).position(|it| it == [4, 0, 0, 0, 5, 0, 0, 0]).unwrap();
    bytes[five] ^= 1;
    std::fs::write(path("ours.npz"), bytes).unwrap();
    says(load_npz(path("ours.npz")), &["é/x", "checksum"]);
}
