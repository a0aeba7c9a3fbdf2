//! How the CPU device is set up. No option but the instruction set can change a result.

use std::{collections::BTreeSet, num::NonZeroUsize, ops::BitOr, str::FromStr};

use crate::{Error, Isa};

/// The most threads, and one more than the highest CPU number in a mask.
pub const MAX_THREADS: usize = 1024;

/// Settings for [`Cpu::new`](crate::Cpu::new).
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Threads for a step of one row. By default, one for each physical core that the process's
    /// affinity, its cgroup's quota and `cpu_mask` allow.
    pub threads: Option<NonZeroUsize>,
    /// Threads for a step of several rows, and for loading. By default, `threads`.
    pub batch_threads: Option<NonZeroUsize>,
    /// The CPUs that threads may run on.
    pub cpu_mask: Option<CpuMask>,
    /// Pins each thread to one CPU, in turn, rather than letting it move among them.
    pub strict: bool,
    /// The scheduling priority of the workers and of the thread that creates the device.
    pub priority: Priority,
    /// How long an idle worker spins before it sleeps, from 0 to 100. The default is 50.
    pub poll: Option<u8>,
    /// Forces an instruction set. By default, the fastest that the processor has.
    pub isa: Option<Isa>,
    /// Where the weights are kept.
    pub panels: Panels,
    /// Locks the weights in memory, so that they are never swapped out.
    pub lock: bool,
}

/// Where the kernels' form of the weights comes from. Both ways give the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Panels {
    /// Resident if the weights fit in the available memory, and mapped otherwise.
    #[default]
    Auto,
    /// Repacked once, at load.
    Resident,
    /// Repacked from the file's mapping at each use, which is slower but needs no memory.
    Mapped,
}

impl FromStr for Panels {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "resident" => Ok(Self::Resident),
            "mapped" => Ok(Self::Mapped),
            _ => Err(Error::value(text, "auto, resident or mapped")),
        }
    }
}

/// A scheduling priority, numbered as llama.cpp's `--prio`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// -1: a nice value of 5.
    Low,
    /// 0: unchanged.
    #[default]
    Normal,
    /// 1: a nice value of -5.
    Medium,
    /// 2: a nice value of -10.
    High,
    /// 3: a nice value of -20.
    Realtime,
}

impl TryFrom<i32> for Priority {
    type Error = Error;

    fn try_from(level: i32) -> Result<Self, Error> {
        match level {
            -1 => Ok(Self::Low),
            0 => Ok(Self::Normal),
            1 => Ok(Self::Medium),
            2 => Ok(Self::High),
            3 => Ok(Self::Realtime),
            _ => Err(Error::value(level, "a priority from -1 to 3")),
        }
    }
}

/// A set of CPUs, never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuMask(BTreeSet<usize>);

impl CpuMask {
    /// Parses `low-high`, both included. Either end may be left out.
    pub fn from_range(text: &str) -> Result<Self, Error> {
        let end = |end: &str, absent| if end.is_empty() { Some(absent) } else { end.parse().ok() };
        let cpus = text.split_once('-').and_then(|(low, high)| {
            let (low, high) = (end(low, 0)?, end(high, MAX_THREADS - 1)?);
            (high < MAX_THREADS).then(|| (low..=high).collect())
        });
        Self::new(cpus).ok_or_else(|| Error::value(text, "a range of CPUs such as 0-7"))
    }

    /// The CPUs, lowest first.
    pub fn cpus(&self) -> impl Iterator<Item = usize> {
        self.0.iter().copied()
    }

    fn new(cpus: Option<BTreeSet<usize>>) -> Option<Self> {
        cpus.filter(|cpus| cpus.last().is_some_and(|&last| last < MAX_THREADS)).map(Self)
    }
}

impl FromStr for CpuMask {
    type Err = Error;

    /// Parses hexadecimal digits, of which the lowest bit is CPU 0.
    fn from_str(text: &str) -> Result<Self, Error> {
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
        let nibbles: Option<Vec<u32>> = digits.chars().rev().map(|digit| digit.to_digit(16)).collect();
        let cpus =
            nibbles.map(|n| (0..4 * n.len()).filter(|cpu| (n[cpu / 4] >> (cpu % 4)) & 1 == 1).collect());
        Self::new(cpus).ok_or_else(|| Error::value(text, "a hexadecimal mask with a CPU in it, such as 0xff"))
    }
}

impl BitOr for CpuMask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(&self.0 | &other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(mask: Result<CpuMask, Error>) -> Vec<usize> {
        mask.unwrap().cpus().collect()
    }

    #[test]
    fn masks_and_ranges_name_their_cpus() {
        assert_eq!(cpus("0x10A".parse()), [1, 3, 8]);
        assert_eq!(cpus("10000000000000001".parse()), [0, 64]);
        assert_eq!(cpus(CpuMask::from_range("2-4")), [2, 3, 4]);
        assert_eq!(cpus(CpuMask::from_range("-1")), [0, 1]);
        assert_eq!(cpus(CpuMask::from_range("1022-")), [1022, 1023]);
    }

    #[test]
    fn empty_and_malformed_sets_are_refused() {
        for mask in ["", "0x", "0", "0xg", &format!("1{}", "0".repeat(256))] {
            assert!(mask.parse::<CpuMask>().is_err(), "{mask}");
        }
        for range in ["", "3", "4-2", "a-b", "0-99999999999"] {
            assert!(CpuMask::from_range(range).is_err(), "{range}");
        }
    }
}
