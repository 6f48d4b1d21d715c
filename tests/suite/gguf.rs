//! GGUF files and their dtypes, against the `gguf` package.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use tracelo::fuser::{decode, fuse, unpack};
use tracelo::kernels::{self, Tiling};
use tracelo::prelude::*;
use tracelo::{ErrorKind, Gguf, GgufValue, Module, Result, Safetensors, load_safetensors};

use crate::support::{Seeded, for_all, in_project, oracle_python, says, succeed};

const QUANTIZED: [&str; 6] = ["Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K"];

/// Returns the path of a file that the package has written.
fn written(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("gguf");
        fs::create_dir_all(&folder).unwrap();
        succeed(oracle_python().arg(in_project("tests/oracle/gguf_files.py")).arg(&folder));
        folder
    });
    FOLDER.join(name)
}

fn expected() -> BTreeMap<String, Array> {
    load_safetensors(written("values.safetensors")).unwrap()
}

fn numbers(x: &Array) -> Vec<f64> {
    x.astype(DType::F64).to_vec().unwrap()
}

fn opened(bytes: &[u8]) -> Result<Gguf> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Gguf::open(&file)
}

#[test]
fn products_read_packed_blocks_of_every_type() -> Result<()> {
    let (file, expected) = (Gguf::open(written("whole.gguf"))?, expected());
    for name in QUANTIZED.map(|kind| format!("{kind}.matrix")) {
        let (matrix, values) = (file.get(&name)?, &expected[&name]);
        let x = Seeded(1).array(&[5, values.shape()[1]]).astype(DType::F32);
        let [wide, weights] = [&x, &values.t()].map(|it| it.astype(DType::F64));
        for (allow, tolerance) in [(vec![], 1e-6), (vec!["int8-activations".into()], 4e-3)] {
            let mut options = tracelo::CompileOptions::default();
            options.allow = allow;
            let both = jit(|x: Array| (x.matmul(&matrix.t()), matrix.get(Array::from([36, 2]))))
                .with_options(options)
                .compile(&x)?;
            let plan = both.executable().dump(tracelo::Stage::Optimized)?;
            let bits = format!("values = \"u{}\"", &name[1..2]);
            assert!(
                plan.contains(&bits)
                    && plan.contains("scales = \"i8 ") == name.contains('K')
                    && !plan.contains("f32\""),
                "{name}"
            );
            let (product, rows) = both.call(x.clone())?;
            let error = ((product - wide.matmul(&weights)).abs() / wide.abs().matmul(&weights.abs())).max(..);
            assert!(
                error.item::<f64>()? < tolerance
                    && numbers(&rows) == numbers(&values.get(Array::from([36, 2]))),
                "{name}: {error}"
            );
        }
        assert!(numbers(&decode(&matrix)) == numbers(values), "{name}");
    }
    Ok(())
}

#[test]
fn every_array_has_exactly_the_values_of_the_package() -> Result<()> {
    let (file, expected) = (Gguf::open(written("whole.gguf"))?, expected());
    assert!(file.names().eq(expected.keys()));
    for (name, values) in &expected {
        let array = file.get(name)?;
        assert_eq!(array.shape(), values.shape(), "{name}");
        assert!(numbers(&decode(&array)) == numbers(values), "{name}");
    }
    let compiled = jit(|it: Array| decode(&it));
    for name in QUANTIZED.map(|kind| format!("{kind}.matrix")) {
        assert!(numbers(&compiled.call(file.get(&name)?)?) == numbers(&expected[&name]), "{name}");
    }
    assert_eq!(unpack(&file.get("Q4_K.matrix")?)?[0].shape(), [37, 3, 144]);
    assert_eq!(file.get("BF16.vector")?.dtype(), DType::BF16);
    Ok(())
}

#[test]
fn alignment_and_splitting_change_neither_arrays_nor_metadata() -> Result<()> {
    let whole = Gguf::open(written("whole.gguf"))?;
    for name in ["whole.gguf", "aligned.gguf", "split-00001-of-00003.gguf", "split-00003-of-00003.gguf"] {
        let file = Gguf::open(written(name))?;
        assert!(file.names().eq(whole.names()));
        for name in whole.names() {
            let [found, wanted] = [&file, &whole].map(|it| numbers(&it.get(name).unwrap().leaves()[0]));
            assert!(found == wanted, "{name}");
        }
        let metadata = file.metadata();
        let scalar = |key: &str| metadata[key].as_numbers().unwrap();
        for bits in [8, 16, 32, 64] {
            let [signed, unsigned] = ["INT", "UINT"].map(|sign| scalar(&format!("{sign}{bits}")));
            assert_eq!(
                (numbers(signed), numbers(unsigned), signed.dtype().bits()),
                (vec![-7.], vec![7.], bits)
            );
        }
        assert_eq!((scalar("FLOAT32").item::<f32>()?, scalar("FLOAT64").item::<f64>()?), (7., 7.));
        assert!(scalar("bool").item::<bool>()? && scalar("bool").ndim() == 0);
        assert_eq!(scalar("floats").to_vec::<f32>()?, [0.5, 2.0]);
        assert_eq!(metadata["text"].as_text(), Some("naïve\n"));
        assert_eq!(metadata["texts"].as_texts().unwrap(), ["a", "", "é"]);
        let GgufValue::Lists(lists) = &metadata["lists"] else { panic!("{:?}", metadata["lists"]) };
        assert!(lists.iter().map(|it| numbers(it.as_numbers().unwrap())).eq([vec![1., 2.], vec![3.]]));
    }
    Ok(())
}

#[test]
fn a_split_model_needs_all_its_files_under_their_names() {
    let folder = tempfile::tempdir().unwrap();
    let copy = |number: usize, name: &str| {
        fs::copy(written(&format!("split-0000{number}-of-00003.gguf")), folder.path().join(name)).unwrap();
        folder.path().join(name)
    };
    says(Gguf::open(copy(1, "model.gguf")), &["one of 3 files", "-00001-of-00003.gguf"]);
    let first = copy(1, "m-00001-of-00003.gguf");
    says(Gguf::open(&first), &["m-00002-of-00003.gguf"]);
    copy(3, "m-00002-of-00003.gguf");
    says(Gguf::open(&first), &["m-00002-of-00003.gguf does not belong"]);
}

#[test]
fn layers_kernels_and_gradients_take_the_packed_arrays() -> Result<()> {
    let (file, expected, mut data) = (Gguf::open(written("whole.gguf"))?, expected(), Seeded(1));
    let (x, tokens) = (data.array(&[9, 768]), Array::from([36, 0, 5]));
    let uses = |w: Array| {
        let layer = nn::Linear::from_transposed(w.clone(), None);
        let tiled = fuse(|(w, x): &(Array, Array)| kernels::matmul(w, &x.t(), Tiling::new(16, 8, 80)));
        vec![
            layer.apply(&x),
            layer.apply(&x.get(0)),
            nn::Embedding::from_weights(w.clone()).apply(&tokens),
            grad(|x: &Array| layer.apply(x).get(3).sum(..))(&x),
            tiled(&(w, x.clone())),
        ]
    };
    for name in QUANTIZED.map(|kind| format!("{kind}.matrix")) {
        let function = jit(uses);
        for (found, wanted) in function.call(file.get(&name)?)?.iter().zip(uses(expected[&name].clone())) {
            let error = (found - &wanted).abs().max(..) / wanted.abs().max(..);
            assert!(error.item::<f32>()? < 1e-5, "{name}: {error}");
        }
    }
    Ok(())
}

#[test]
fn a_module_may_name_the_dtypes() -> Result<()> {
    let packed = Gguf::open(written("whole.gguf"))?.get("Q6_K.vector")?;
    // The file's blocks are frozen, and so would be constants.
    let like = packed.map_leaves(|blocks| placeholder(blocks.shape(), blocks.dtype()));
    let text = jit(|w: Array| w.get(3..9)).trace(&like)?.to_string();
    assert!(text.contains("gguf_q6_k"), "{text}");
    let compiled = tracelo::Executable::compile(&Module::parse("traced", &text)?, &Default::default())?;
    assert_eq!(numbers(&compiled.call(unpack(&packed)?)?[0]), numbers(&expected()["Q6_K.vector"].get(3..9)));
    Ok(())
}

#[test]
fn other_types_and_other_files_are_named() -> Result<()> {
    let file = Gguf::open(written("types.gguf"))?;
    let (read, refused): (Vec<_>, Vec<_>) = file.names().partition(|name| file.get(name).is_ok());
    assert_eq!((read.len(), refused.len()), (14, 19));
    for name in refused {
        assert_eq!(says(file.get(name), &[&format!("has the type {name},")]).kind(), ErrorKind::Unsupported);
    }
    says(file.get("absent"), &["no array named \"absent\""]);
    says(Gguf::open(written("big-endian.gguf")), &["big-endian"]);
    says(Gguf::open(written("values.safetensors")), &["does not start with `GGUF`"]);
    says(Safetensors::open(written("whole.gguf")), &["`Gguf::open`"]);
    says(opened(b"version https://git-lfs.github.com/spec/v1"), &["Git LFS"]);
    says(opened(b"GGUF\x01\0\0\0"), &["version 1"]);
    Ok(())
}

/// Returns a file with no metadata and 64 bytes of data, given each tensor's name, extents, type and offset.
fn with_tensors(tensors: &[(&str, &[u64], u32, u64)]) -> Vec<u8> {
    let mut bytes = [&b"GGUF\x03\0\0\0"[..], &tensors.len().to_le_bytes(), &[0; 8]].concat();
    for (name, extents, kind, offset) in tensors {
        bytes.extend(
            [&name.len().to_le_bytes(), name.as_bytes(), &(extents.len() as u32).to_le_bytes()].concat(),
        );
        bytes.extend(extents.iter().flat_map(|it| it.to_le_bytes()).chain(kind.to_le_bytes()));
        bytes.extend(offset.to_le_bytes());
    }
    bytes.resize(bytes.len().next_multiple_of(32) + 64, 0);
    bytes
}

#[test]
fn damage_is_refused_with_its_place() -> Result<()> {
    let open = |tensors: &[_]| opened(&with_tensors(tensors));
    assert_eq!(open(&[("a", &[4, 2], 0, 0), ("b", &[32], 2, 32)])?.get("a")?.shape(), [2, 4]);
    says(open(&[("a", &[9], 0, 0), ("b", &[1], 0, 32)]), &["\"b\" overlaps"]);
    says(open(&[("a", &[1], 0, 0), ("a", &[1], 0, 32)]), &["\"a\" is there twice"]);
    says(open(&[("a", &[17], 0, 0)]), &["\"a\" ends at byte 132", "has 128"]);
    says(open(&[("a", &[1], 0, 4)]), &["not aligned"]);
    says(open(&[("a", &[48], 2, 0)]), &["rows of 48", "Q4_0"]);
    says(open(&[("a", &[1; 5], 0, 0)]), &["5 axes"]);
    says(open(&[("a", &[1 << 40; 2], 0, 0)]), &["larger than any file"]);
    says(open(&[("a", &[1], 999, 0)])?.get("a"), &["numbered 999"]);
    let key =
        [&b"GGUF\x03\0\0\0"[..], &[0; 8], &1u64.to_le_bytes(), &1u64.to_le_bytes(), b"k\x09\0\0\0"].concat();
    let list = |kind: u32, count: u64| [&kind.to_le_bytes()[..], &count.to_le_bytes()].concat();
    says(opened(&[key.clone(), list(9, 1).repeat(100_000)].concat()), &["\"k\" nests"]);
    for kind in [0, 8, 9, 12] {
        says(opened(&[key.clone(), list(kind, u64::MAX)].concat()), &["ends within the key \"k\""]);
    }
    Ok(())
}

#[test]
fn a_mutated_file_is_refused_or_read_and_a_cut_one_is_refused() {
    let whole = fs::read(written("types.gguf")).unwrap();
    for_all(300, |choices| {
        assert_eq!(opened(&whole[..choices.below(whole.len())]).unwrap_err().kind(), ErrorKind::Syntax);
        let mut bytes = whole.clone();
        for _ in 0..=choices.below(3) {
            let (place, any) = (choices.below(2000), choices.data.bits() as u8);
            bytes[place..][..choices.pick(&[1, 1, 1, 8])].fill(choices.pick(&[any, any, 0, 1, 9, 255]));
        }
        let read = |file: Gguf| file.names().try_for_each(|name| file.get(name).map(drop));
        let kind = opened(&bytes).and_then(read).err().map(|error| error.kind());
        assert_ne!(kind, Some(ErrorKind::Internal));
        assert_ne!(kind, Some(ErrorKind::OutOfMemory));
    });
}
