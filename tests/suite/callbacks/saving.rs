//! Callbacks and programs as bytes.

use tracelo::host::{HostFunction, HostType, LoadedCallback, Payload, SavedProgram};
use tracelo::{CompileOptions, ErrorKind};

use super::*;
use crate::support::in_project;

fn scale(factor: f64) -> HostFunction {
    static REGISTER: std::sync::Once = std::sync::Once::new();
    let make = |factor: f64| HostFunction::new(move |x| Ok(vec![&x[0] * factor]));
    REGISTER.call_once(|| tracelo::host::register_callback("example.scale", make).unwrap());
    HostFunction::registered("example.scale", &factor).unwrap()
}

fn loaded(function: HostFunction) -> LoadedCallback {
    let ty = HostType::array(&[2, 3], DType::BF16).unwrap();
    LoadedCallback::new(
        function,
        &[ty.clone().with_layout(&[0, 1]).unwrap(), HostType::token()],
        &[ty],
        &[7, 3],
        &[9],
    )
    .unwrap()
}

/// `x * 2.5 * 2.5 + table[3]`, with a table too large to be a constant.
fn save_example(path: &std::path::Path) {
    let table = arange(0..1100).astype(DType::F32);
    let f = jit(|x: Array| {
        debug_print("running on {}", &x);
        fori_loop(0, 2, x, |_, x| Callback::from(scale(2.5)).ordered().io(&x, &x)) + table.get(3)
    });
    f.lower(&zeros(2, DType::F32)).unwrap().save(path).unwrap();
}

fn run_example(path: impl AsRef<std::path::Path>) {
    scale(0.);
    let program = SavedProgram::load(&path, &CompileOptions::default()).unwrap();
    assert_eq!(floats(program.call(vec![[4f32, 8.].into()]).unwrap().remove(0)), [28., 53.]);
}

#[test]
fn another_process_runs_a_saved_program() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("example.saved");
    if std::env::var_os("SAVED").is_none() {
        save_example(&path);
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    }
    let output = in_child(&[("SAVED", path.to_str().unwrap())], || {
        let path = std::env::var("SAVED").unwrap();
        says(SavedProgram::load(&path, &CompileOptions::default()), &["\"example.scale\"", "registered"]);
        run_example(path);
    });
    assert!(output.is_none_or(|text| text.contains("running on [4")));
}

/// The fixture is what `save_example` wrote in format 1. Never write it again.
#[test]
fn a_file_of_the_first_format_still_opens() {
    run_example(in_project("tests/fixtures/program-v1.tracelo"));
}

#[test]
fn a_saved_program_is_a_module_like_any_other() {
    scale(0.);
    let path = in_project("tests/fixtures/program-v1.tracelo");
    let model = tracelo::Model::load(&path).unwrap();
    assert_eq!(floats(model.call(&Array::from([4f32, 8.])).unwrap().leaf("0")), [28., 53.]);

    let mut file = tracelo::AheadOfTime::for_targets(&["native"]).unwrap().with_threads(&[1]);
    file.add("main", &tracelo::Module::load(&path).unwrap(), &Default::default()).unwrap();
    let compiled = tracelo::Executable::from_bytes(&file.to_bytes().unwrap(), &Default::default()).unwrap();
    assert_eq!(floats(compiled.call(vec![[4f32, 8.].into()]).unwrap().remove(0)), [28., 53.]);
}

/// Notes its operand, and the thread that it runs on.
fn note() -> Callback<Array, ()> {
    static REGISTER: std::sync::Once = std::sync::Once::new();
    let note = |x: &[Array]| {
        NOTES.lock().unwrap().push((x[0].sum(..).item::<i32>()?, std::thread::current().id()));
        Ok(Vec::new())
    };
    REGISTER.call_once(|| {
        tracelo::host::register_callback("example.note", move |()| HostFunction::new(note)).unwrap()
    });
    HostFunction::registered("example.note", &()).unwrap().into()
}

static NOTES: Mutex<Vec<(i32, std::thread::ThreadId)>> = Mutex::new(Vec::new());

/// Notes the sum of a sharded array on its second device, and then that sum plus 1 and plus 2 from two threads.
fn save_threads(path: &std::path::Path) {
    let mesh = Mesh::new(&Client::cpu(4).devices()[2..], 2, &["x"]).unwrap();
    let f = jit(|x: Array| {
        note().ordered().on_device(&mesh.devices()[1]).io(&(), &x);
        let body =
            |id: &Array, token: &Array, sum: &Array| (note().io(&(), &(sum + id + 1)), token.clone()).1;
        thread_map(body, 2, Array::from(0), &x.sum(..))
    });
    f.lower(&device_put(&arange(0..4), &mesh.sharding(spec!["x"]).unwrap())).unwrap().save(path).unwrap();
}

/// The fixture is what `save_threads` wrote in format 1. Never write it again.
#[test]
fn a_named_device_and_a_thread_map_survive_saving() {
    let file = tempfile::NamedTempFile::new().unwrap();
    save_threads(file.path());
    for path in [file.path(), &in_project("tests/fixtures/program-v1-threads.tracelo")] {
        SavedProgram::load(path, &CompileOptions::default()).unwrap().call(vec![arange(1..5)]).unwrap();
        let mut notes = std::mem::take(&mut *NOTES.lock().unwrap());
        notes.sort_by_key(|note| note.0);
        assert_eq!(notes.iter().map(|note| note.0).collect::<Vec<_>>(), [10, 11, 12]);
        // The first device is the caller's thread.
        assert!(notes[0].1 != std::thread::current().id() && notes[1].1 != notes[2].1);
    }
}

#[test]
fn a_damaged_program_is_an_error() {
    let whole = std::fs::read(in_project("tests/fixtures/program-v1.tracelo")).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    scale(0.);
    for at in (0..30).chain((30..whole.len()).step_by(97)) {
        let mut flipped = whole.clone();
        flipped[at] ^= 4;
        for bytes in [&flipped, &whole[..at]] {
            std::fs::write(&file, bytes).unwrap();
            says(SavedProgram::load(&file, &CompileOptions::default()), &[file.path().to_str().unwrap()]);
        }
    }
}

#[test]
fn a_callback_round_trips_with_its_channels_and_types() {
    let original = loaded(scale(0.1));
    let bytes = original.to_bytes().unwrap();
    let copy = LoadedCallback::from_bytes(&bytes).unwrap();
    assert_eq!((copy.send_channels(), copy.recv_channels()), (&[7, 3][..], &[9][..]));
    assert_eq!(
        (copy.operand_types(), copy.result_types()),
        (original.operand_types(), original.result_types())
    );
    assert_eq!(copy.to_bytes().unwrap(), bytes);
    // In CBOR, `true` is 0xF5.
    for field in [&b"row_major\xF5"[..], b"registered", b"example.scale"] {
        assert!(bytes.windows(field.len()).any(|window| window == field));
    }
}

#[test]
fn what_cannot_be_restored_is_an_error() {
    let saved_as =
        |payload: Payload| loaded(scale(1.).with_serializer(move || Ok(payload.clone()))).to_bytes().unwrap();
    let restore = |bytes: &[u8]| LoadedCallback::from_bytes(bytes);
    says(restore(&saved_as(Payload::new("nobody", &1).unwrap())), &["\"nobody\""]);
    says(
        restore(&saved_as(Payload::new("example.scale", &"text").unwrap())),
        &["decode", "\"example.scale\""],
    );
    let mut bytes = loaded(scale(1.)).to_bytes().unwrap();
    says(restore(&bytes[..bytes.len() - 1]), &["cut short"]);
    bytes[8] = 200;
    says(restore(&bytes), &["version 200"]);
    says(tracelo::host::register_callback("example.scale", scale), &["already registered"]);
}

#[test]
fn a_missing_or_failing_serializer_is_an_error_and_loses_nothing() {
    let echo = || HostFunction::new(|x| Ok(x.into())).named("echo");
    let f = jit(|x: Array| Callback::from(echo()).pure(&x, &x));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "precious").unwrap();
    let error = says(f.lower(&1f32.into()).unwrap().save(&file), &["\"echo\"", "no serializer"]);
    assert_eq!(
        (error.kind(), std::fs::read(&file).unwrap()),
        (ErrorKind::InvalidArgument, b"precious".into())
    );
    assert_eq!(floats(f.call(1f32.into()).unwrap()), [1.]);

    type Serializer = fn() -> HostResult<Payload>;
    let serializers: [(Serializer, _); 3] = [
        (|| Err(DiskFull(1).into()), "disk 1 is full"),
        (|| panic!("on fire"), "on fire"),
        (|| std::panic::panic_any(5), "not text"),
    ];
    for (serializer, words) in serializers {
        assert_eq!(
            says(loaded(echo().with_serializer(serializer)).to_bytes(), &[words]).kind(),
            ErrorKind::Internal
        );
    }
}
