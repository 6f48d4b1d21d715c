use tracelo::prelude::*;
use tracelo::{ErrorKind, load_safetensors, save_safetensors};

fn load(version: u8, header: &str, data: &[u8]) -> tracelo::Result<Array> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let length = &header.len().to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    std::fs::write(&file, [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat())
        .unwrap();
    Array::load_npy(&file)
}

#[test]
fn npy_files_of_any_version_and_order_read_the_same() {
    for version in 1..=3 {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
        let array = load(version, header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0]).unwrap();
        assert_eq!(
            (array.shape(), array.as_slice::<i16>().unwrap()),
            (&[2, 3][..], &[1, 2, 3, 4, 5, 256][..])
        );
    }
    let flags = load(1, r#"{"shape": (2,), "descr": "|b1", "fortran_order": False}"#, &[0, 7]).unwrap();
    assert_eq!(flags.to_vec::<bool>().unwrap(), [false, true]);
}

#[test]
fn broken_npy_files_name_their_fault() {
    for (version, descr, shape, fault) in [
        (1, "'<f4'", "(3,)", "4 bytes"),
        (1, "'<f4'", "(99999999999, 99999999999)", "4 bytes"),
        (1, "'<f4'", "(-1,)", "shape"),
        (1, "'<f4'", &format!("{}1{}", "(".repeat(9000), ",)".repeat(9000)), "shape"),
        (1, "'<f4'", "(3L,)", "f32[3]"),
        (1, "'<f4'", "(0x1_0, +2)", "f32[16,2]"),
        (1, "'<f4'", "(1)", "shape"),
        (1, "'<f4'", "(,)", "shape"),
        (1, "'<f4'", "[1]", "shape"),
        (1, "'<f4'", "(), 'fortran_order': 0", "fortran_order is"),
        (1, "'<f4'", "(), 'extra': 0", "dictionary"),
        (1, "'<f4'", "(),,", "dictionary"),
        (1, "'|O'", "()", "dtype"),
        (1, "[('a', '<f4')]", "()", "descr"),
        (4, "'<f4'", "()", "version"),
    ] {
        let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}");
        let error = load(version, &header, &[0; 4]).unwrap_err();
        assert!(error.kind() == ErrorKind::Syntax && error.to_string().contains(fault), "{error}");
    }
}

#[test]
fn arrays_round_trip_through_both_formats() {
    let folder = tempfile::tempdir().unwrap();
    let (npy, safetensors) = (folder.path().join("x.npy"), folder.path().join("x.safetensors"));
    for dtype in [DType::Bool, DType::U16, DType::I64, DType::BF16, DType::F16, DType::C64] {
        for array in [arange(0..6).reshape([2, 3]), arange(0..0), 7.into()].map(|array| array.astype(dtype)) {
            array.save_npy(&npy).unwrap();
            save_safetensors(&safetensors, [("layer.0", &array)]).unwrap();
            assert_eq!(Array::load_npy(&npy).unwrap().to_string(), array.to_string());
            assert_eq!(load_safetensors(&safetensors).unwrap()["layer.0"].to_string(), array.to_string());
        }
    }
    assert_eq!(load_safetensors(&npy).unwrap_err().kind(), ErrorKind::Syntax);
    assert!(ones(2, DType::I4).reshape(3).save_npy(&npy).is_err());
    assert_eq!(Array::load_npy(&npy).unwrap().dtype(), DType::C64, "a failed save leaves the old file");
    assert_eq!(
        ones(2, DType::I8).save_npy(folder.path().join("no/x.npy")).unwrap_err().kind(),
        ErrorKind::Io
    );
}

#[test]
fn narrow_types_are_saved_as_opaque_bytes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for dtype in [DType::I4, DType::F8E4M3FN] {
        Array::from([-3, 0, 2]).astype(dtype).save_npy(&file).unwrap();
        let loaded = Array::load_npy_as(&file, dtype).unwrap();
        assert_eq!(loaded.astype(DType::I32).to_vec::<i32>().unwrap(), [-3, 0, 2]);
        crate::support::says(Array::load_npy(&file), &["one-byte elements", "load_npy_as"]);
    }
}

#[test]
fn safetensors_follow_the_published_layout() {
    let (file, header) = (
        tempfile::NamedTempFile::new().unwrap(),
        br#"{"w":{"dtype":"I16","shape":[2],"data_offsets":[0,4]}}"#,
    );
    std::fs::write(&file, [&header.len().to_le_bytes()[..], header, &[1, 0, 0, 1]].concat()).unwrap();
    assert_eq!(load_safetensors(&file).unwrap()["w"].to_vec::<i16>().unwrap(), [1, 256]);
}
