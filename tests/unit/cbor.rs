//! Every part of serde's data model, against bytes that the encoder of version 1 wrote: ciborium 0.2.2, from `state()`.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::marker::PhantomData;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize, Serializer};

use super::{decode, encode};

const VERSION_1: &[u8] = include_bytes!("../fixtures/state-v1.cbor");

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Marker;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Meters(f32);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Plain {
    Unit,
    Newtype(()),
    Tuple(char, i8),
    Struct { x: f64 },
}

/// serde buffers this kind of enum, so its fields are read without a hint of their types.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged {
    Only { letter: char, unit: (), marker: Marker, half: f32, missing: Option<u8>, plain: Plain },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Letter(char),
    Number(i64),
    Unit,
}

/// A flattened field makes a map of indefinite length.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flat {
    first: u8,
    #[serde(flatten)]
    rest: BTreeMap<String, char>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct State {
    units: ((), Marker, PhantomData<u8>),
    options: [Option<Meters>; 2],
    singles: [f32; 4],
    doubles: [f64; 5],
    unsigned: (u8, u64, u128, u128),
    signed: (i8, i64, i128, i128, i128),
    texts: (char, char, String),
    bytes: CString,
    keys: BTreeMap<(char, i8), bool>,
    plain: [Plain; 4],
    tagged: Tagged,
    untagged: [Untagged; 3],
    flat: Flat,
    /// This is written as a sequence of indefinite length.
    #[serde(serialize_with = "odd_ones")]
    odd: Vec<u8>,
}

fn odd_ones<S: Serializer>(numbers: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(numbers.iter().filter(|&number| number % 2 == 1))
}

fn state() -> State {
    State {
        units: ((), Marker, PhantomData),
        options: [None, Some(Meters(2.5))],
        singles: [-0.0, 0.1, f32::INFINITY, 1e-42],
        doubles: [1.5, 6e-8f32.into(), 0.1, 2f64.powi(-24), f64::MIN],
        unsigned: (200, u64::MAX, 7, u128::MAX),
        signed: (i8::MIN, i64::MIN, 7, -1 << 64, i128::MIN),
        texts: ('a', '🦀', "né".into()),
        bytes: c"raw".into(),
        keys: [(('k', -1), true)].into(),
        plain: [Plain::Unit, Plain::Newtype(()), Plain::Tuple('t', -3), Plain::Struct { x: 0.25 }],
        tagged: Tagged::Only {
            letter: 'é',
            unit: (),
            marker: Marker,
            half: 0.5,
            missing: None,
            plain: Plain::Unit,
        },
        untagged: [Untagged::Letter('z'), Untagged::Number(122), Untagged::Unit],
        flat: Flat { first: 1, rest: [("second".into(), 's')].into() },
        odd: vec![1, 3],
    }
}

#[test]
fn old_and_new_bytes_give_back_the_state() {
    for bytes in [VERSION_1, &encode(&state()).unwrap()] {
        // `Debug` tells the two zeros apart.
        assert_eq!(format!("{:?}", decode::<State>("it", bytes).unwrap()), format!("{:?}", state()));
    }
    assert!(decode::<f32>("it", &[0xf9, 0x7e, 0]).unwrap().is_nan());
}

#[test]
fn damaged_bytes_are_an_error() {
    for end in 0..VERSION_1.len() {
        let error = decode::<State>("the state", &VERSION_1[..end]).unwrap_err();
        assert_eq!(error.to_string(), "cannot decode the state: it is cut short");
    }
    let error = decode::<State>("it", &[VERSION_1, &[0, 0]].concat()).unwrap_err();
    assert!(error.to_string().contains("2 bytes are left over"));

    let nested = |levels| decode::<IgnoredAny>("it", &[vec![0x81; levels], vec![0]].concat());
    assert!(nested(256).is_ok());
    assert!(nested(1 << 20).unwrap_err().to_string().contains("nested too deeply"));
}

#[test]
fn tagged_items_of_version_1_are_read_and_written_again() {
    /// This is how ciborium's tagged types present themselves to serde.
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename = "@@TAG@@")]
    enum Item {
        #[serde(rename = "@@UNTAGGED@@")]
        Plain(u32),
        #[serde(rename = "@@TAGGED@@")]
        WithTag(u64, u32),
    }

    // The first item is the example of a time since the epoch in RFC 8949, Appendix A.
    let old = [0x82, 0xc1, 0x1a, 0x51, 0x4b, 0x67, 0xb0, 0x07];
    let items = [Item::WithTag(1, 1_363_896_240), Item::Plain(7)];
    for bytes in [&old[..], &encode(&items).unwrap()] {
        assert_eq!(decode::<[Item; 2]>("it", bytes).unwrap(), items);
        decode::<IgnoredAny>("it", bytes).unwrap();
    }
    let endless = decode::<IgnoredAny>("it", &[0xc1; 1 << 20]);
    assert!(endless.unwrap_err().to_string().contains("nested too deeply"));
}
