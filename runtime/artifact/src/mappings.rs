//! Arrays of the host that share memory at different addresses, as two mappings of one file do.
//!
//! Facts, and the simulator's checks, judge overlap by address. So a call in which such arrays meet is refused.

use std::fs;
use std::ops::Range;

use crate::{Arg, ArrayArg, BindError, Param, Signature};

/// Keeps an array's place in its file positive, even if the array begins in another mapping.
const FILE_ORIGIN: u64 = 1 << 60;

/// A line of `/proc/self/maps`.
struct Mapping<'t> {
    addresses: Range<u64>,
    /// Whether writes reach the file.
    is_shared: bool,
    /// Takes an address to its place in the file, with wrapping.
    shift: u64,
    /// The device and the inode.
    file: [&'t str; 2],
}

impl<'t> Mapping<'t> {
    /// `None` for memory without a file.
    fn parse(line: &'t str) -> Option<Self> {
        let (mut fields, hex) = (line.split_ascii_whitespace(), |text| u64::from_str_radix(text, 16).ok());
        let [addresses, rights, offset, device, inode] = [(); 5].map(|()| fields.next());
        let (start, end) = addresses?.split_once('-')?;
        let (addresses, file) = (hex(start)?..hex(end)?, [device?, inode.filter(|&inode| inode != "0")?]);
        let shift = FILE_ORIGIN.wrapping_add(hex(offset?)?).wrapping_sub(addresses.start);
        Some(Self { addresses, is_shared: rights?.ends_with('s'), shift, file })
    }

    fn holds(&self, array: &ArrayArg<'_>) -> bool {
        array.bytes().is_some_and(|bytes| bytes.start < self.addresses.end && self.addresses.start < bytes.end)
    }

    fn in_file<'a>(&self, array: &ArrayArg<'a>) -> ArrayArg<'a> {
        ArrayArg { address: array.address.wrapping_add(self.shift), ..*array }
    }
}

impl Signature {
    /// Refuses bound arrays of the host if one that is written shares an element with another at a different address.
    #[doc(hidden)]
    pub fn check_mappings(&self, args: &[Arg<'_>]) -> Result<(), BindError> {
        // Names of files need not be UTF-8. Without `/proc`, nothing is known to be mapped.
        let text = fs::read("/proc/self/maps").unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let mappings: Vec<_> = text.lines().filter_map(Mapping::parse).collect();
        let mut mapped = Vec::new();
        for (position, pair) in self.params.iter().zip(args).enumerate() {
            if let (Param::Array(param), Arg::Array(array)) = pair {
                let holders = mappings.iter().filter(|mapping| mapping.holds(array));
                mapped.extend(holders.map(|mapping| (position, param.written, mapping, mapping.in_file(array))));
            }
        }
        for (position, _, own, array) in mapped.iter().filter(|(_, written, own, _)| *written && own.is_shared) {
            let mut others =
                mapped.iter().filter(|(_, _, other, _)| other.file == own.file && other.shift != own.shift);
            if let Some((other, ..)) = others.find(|(.., other)| array.overlaps(other) != Some(false)) {
                let problem = format_args!(
                    "is written, and overlaps argument {other} through another mapping of the same file: pass views \
                     of one mapping, or a copy"
                );
                return Err(self.refuse(*position, problem));
            }
        }
        Ok(())
    }
}
