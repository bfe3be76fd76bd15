//! Output and faults.

use crate::attributes::FaultName;

op! {
    /// Prints a line, with the next value in place of each `{}` of `format`; `{{` and `}}` stand for braces. Vectors
    /// have one shape, and give a line for each element, with its coordinates in place of `{#}`, as in `1, 0`. Without
    /// a `{#}`, such a line starts with `[{#}] `. A warpgroup prints once; in lane code each lane prints. At most 24
    /// values, coordinates included.
    Print = "mgpu.print" {
        operands { values: Many Data }
        attributes { format: Required String }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @show(%x: memref<2x3xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %block = gpu.block_id x
  %v = "mgpu.load"(%x) : (memref<2x3xf32>) -> vector<2x3xf32>
  "mgpu.print"(%block, %v) {format = "block {}: {}"} : (index, vector<2x3xf32>) -> ()
  return
}"#,
    }
}

/// A part of the format of [`Print`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormatPiece {
    Character(char),
    Value,
    Coordinates,
}

impl Print<'_> {
    pub const MAX_VALUES: usize = 24;

    /// Those of a line, with the coordinates that a vector's has by default; `None` if the format has a lone brace.
    pub fn pieces(self) -> Option<Vec<FormatPiece>> {
        use FormatPiece::{Character, Coordinates, Value};
        let format = self.format();
        let (mut pieces, mut characters) = (Vec::new(), format.chars().peekable());
        while let Some(character) = characters.next() {
            pieces.push(match character {
                '{' if characters.next_if_eq(&'}').is_some() => Value,
                '{' if characters.next_if_eq(&'#').is_some() => characters.next_if_eq(&'}').map(|_| Coordinates)?,
                '{' | '}' => Character(characters.next_if_eq(&character)?),
                _ => Character(character),
            });
        }
        if self.rank() > 0 && !pieces.contains(&Coordinates) {
            pieces.splice(..0, [Character('['), Coordinates, Character(']'), Character(' ')]);
        }
        Some(pieces)
    }

    /// How many coordinates an element has.
    pub fn rank(self) -> usize {
        self.values().iter().map(|value| value.shape().len()).max().unwrap_or(0)
    }
}

op! {
    /// Records a fault at this op's location, unless one is recorded already, and carries on. Bounds checks and
    /// `cf.assert` lower to it. `message` belongs to the kind `assertion`. An access that is out of bounds may name its
    /// `subject`, such as "argument 0", and give the code of the `dimension`, as `mgpu_artifact::FaultDimension` has it.
    Fault = "mgpu.fault" {
        operands { index: One Index, extent: One Index, detail: One Index, dimension: Optional Index }
        attributes { kind: Required FaultName, message: Optional String, subject: Optional String }
        results: Zero,
        regions: 0,
        level: Lane,
        pure: false,
        example: r#"
func.func @give_up() attributes {mgpu.semantics = "lane"} {
  %c0 = arith.constant 0 : index
  "mgpu.fault"(%c0, %c0, %c0) {kind = #mgpu.fault<assertion>, message = "unreachable"} : (index, index, index) -> ()
  return
}"#,
    }
}
