//! The sizes of a core's data caches.

use std::path::Path;
use std::sync::LazyLock;

use tracelo_runtime::execute::TYPICAL_CACHES;

/// The bytes of data that each level holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Caches {
    pub l1: usize,
    pub l2: usize,
    pub l3: usize,
}

impl Caches {
    /// The caches that the model was tuned on. Compiled files are planned for these, since they run on other machines.
    pub const TYPICAL: Self = Self { l1: TYPICAL_CACHES[0], l2: TYPICAL_CACHES[1], l3: TYPICAL_CACHES[2] };

    /// The caches of this machine's first core, as Linux describes them.
    pub fn host() -> Self {
        static HOST: LazyLock<Caches> =
            LazyLock::new(|| Caches::described_in(Path::new("/sys/devices/system/cpu/cpu0/cache")));
        *HOST
    }

    #[must_use]
    pub fn at_most(self, other: Self) -> Self {
        Self { l1: self.l1.min(other.l1), l2: self.l2.min(other.l2), l3: self.l3.min(other.l3) }
    }

    /// A level that `folder` does not describe has its typical size.
    pub fn described_in(folder: &Path) -> Self {
        let mut caches = Self::TYPICAL;
        for index in 0.. {
            let read = |name: &str| std::fs::read_to_string(folder.join(format!("index{index}/{name}"))).ok();
            let (Some(level), Some(kind)) = (read("level"), read("type")) else { break };
            let kibibytes = read("size").and_then(|size| size.trim().strip_suffix('K')?.parse::<u32>().ok());
            let size = match level.trim() {
                _ if kind.trim() == "Instruction" => continue,
                "1" => &mut caches.l1,
                "2" => &mut caches.l2,
                "3" => &mut caches.l3,
                _ => continue,
            };
            *size = kibibytes.filter(|&it| it > 0).map_or(*size, |it| it as usize * 1024);
        }
        caches
    }
}
