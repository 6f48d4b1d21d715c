//! Cache sizes are read as Linux describes them.

use crate::machine::Caches;

#[test]
fn data_caches_are_read_and_missing_levels_are_typical() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(Caches::described_in(folder.path()), Caches::TYPICAL);
    let levels =
        [("1", "Data", "48K"), ("1", "Instruction", "64K"), ("2", "Unified", "256K"), ("3", "Unified", "0K")];
    for (index, (level, kind, size)) in levels.into_iter().enumerate() {
        let cache = folder.path().join(format!("index{index}"));
        std::fs::create_dir(&cache).unwrap();
        for (name, text) in [("level", level), ("type", kind), ("size", size)] {
            std::fs::write(cache.join(name), format!("{text}\n")).unwrap();
        }
    }
    assert_eq!(
        Caches::described_in(folder.path()),
        Caches { l1: 48 << 10, l2: 256 << 10, ..Caches::TYPICAL }
    );
}
