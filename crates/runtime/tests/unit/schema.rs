//! The schema against a file of the first release, which has every kind of step and of work.

use super::{Convert, PlanRecord, Symbols};
use crate::execute;
use crate::file::File;

#[test]
fn loading_and_saving_a_record_gives_back_the_bytes_of_version_1() -> crate::Result<()> {
    let (file, index) = File::copy_of("the fixture", include_bytes!("../fixtures/compiled-v1.tracelo"), 1)?;
    for variant in index.entries.iter().flat_map(|entry| &entry.variants) {
        let mut record: PlanRecord = file.decoded(variant.plan)?;
        record.plan = Convert::<execute::Plan>::convert(record.plan)?.convert()?;
        assert!(minicbor_serde::to_vec(record).unwrap() == file.bytes(variant.plan)?);

        let symbols: execute::Symbols = file.decoded::<Symbols>(variant.symbols)?.convert()?;
        let symbols: Symbols = symbols.convert()?;
        assert!(minicbor_serde::to_vec(symbols).unwrap() == file.bytes(variant.symbols)?);
    }
    // The index's offset and the checksum follow it.
    let before_trailer = file.bytes(super::Span { offset: 0, bytes: file.size() - 12 })?;
    assert!(before_trailer.ends_with(&minicbor_serde::to_vec(index).unwrap()));
    Ok(())
}
