//! The inputs of probes. The record holds only outputs, so any change here calls for a new one.

/// SplitMix64, written out so that no update of a crate can change the inputs.
pub struct Random(u64);

impl Random {
    pub fn for_probe(name: &str) -> Self {
        Self(crc32fast::hash(name.as_bytes()).into())
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mix = |x: u64, shift: u32, factor: u64| (x ^ x >> shift).wrapping_mul(factor);
        mix(mix(mix(self.0, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.bits() % limit
    }

    pub fn pick(&mut self, values: &[u64]) -> u64 {
        values[self.below(values.len() as u64) as usize]
    }

    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.bits() as u8).collect()
    }
}

/// A PTX type, or `count` for a 32-bit operand that counts bits.
#[derive(Clone, Copy)]
pub struct Kind {
    /// Of one element.
    pub bits: u32,
    pub elements: u32,
    /// The width of a float's exponent.
    exponent: Option<u32>,
    is_count: bool,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        let (scalar, elements) = name.strip_suffix("x2").map_or((name, 1), |scalar| (scalar, 2));
        let (bits, exponent) = match scalar {
            "e4m3" => (8, Some(4)),
            "e5m2" => (8, Some(5)),
            "f16" => (16, Some(5)),
            "bf16" => (16, Some(8)),
            "f32" | "tf32" => (32, Some(8)),
            "f64" => (64, Some(11)),
            "pred" => (1, None),
            "count" => (32, None),
            _ => (scalar.strip_prefix(['b', 's', 'u'])?.parse().ok()?, None),
        };
        Some(Self { bits, elements, exponent, is_count: scalar == "count" })
    }

    pub fn width(self) -> u32 {
        self.bits * self.elements
    }

    pub fn bytes(self) -> usize {
        self.width().div_ceil(8) as usize
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    /// The bits of a float's fraction, and its exponent's bias.
    pub fn fraction_and_bias(self) -> Option<(u32, u64)> {
        self.exponent.map(|exponent| (self.bits - 1 - exponent, (1 << (exponent - 1)) - 1))
    }

    /// The value of a float of 16 bits or more.
    pub fn value(self, bits: u64) -> f64 {
        match (self.bits, self.exponent) {
            (16, Some(5)) => half::f16::from_bits(bits as u16).into(),
            (16, _) => half::bf16::from_bits(bits as u16).into(),
            (32, _) => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }

    /// The bits of an integer that the type holds exactly.
    pub fn integer(self, value: i64) -> u64 {
        let magnitude = value.unsigned_abs();
        let Some(((fraction, bias), log)) = self.fraction_and_bias().zip(magnitude.checked_ilog2()) else {
            return value as u64 & self.mask();
        };
        let sign = if value < 0 { self.sign() } else { 0 };
        sign | (((bias + u64::from(log) - 1) << fraction) + (magnitude << fraction >> log))
    }

    /// Values of one element at which arithmetic has special cases.
    pub fn edges(self) -> Vec<u64> {
        if self.is_count {
            return vec![0, 1, 7, 8, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 255, 256, 257, 1 << 31, 0xffff_ffff];
        }
        let Some((fraction, bias)) = self.fraction_and_bias() else {
            let small = [0, 1, 2, 3, 127, 128, 255, 256, 1 << 15, 1 << 23, (1 << 24) + 1, 1 << 31, (1 << 53) + 1];
            let magnitudes = small.into_iter().chain([self.sign() - 1, self.sign()]);
            return magnitudes.flat_map(|n: u64| [n, n.wrapping_neg()]).map(|n| n & self.mask()).collect();
        };
        let (unit, power) = (1 << fraction, |n: u64| (bias + n.min(bias)) << fraction);
        let (one, infinity) = (power(0), (2 * bias + 1) << fraction);
        let tiny = [0, 1, unit - 1, unit];
        let middle = [one - unit, one - 1, one, one + 1, one + unit / 2, power(1) + unit / 4, power(31), power(63)];
        let huge = [infinity - 1, infinity, infinity + 1, infinity + unit / 2, infinity + unit - 1];
        [&tiny[..], &middle, &huge].concat().into_iter().flat_map(|bits| [bits, bits | self.sign()]).collect()
    }

    /// Uniform bits would almost never give a tie, a subnormal result, or two floats near enough to cancel.
    fn random_element(self, random: &mut Random) -> u64 {
        if self.is_count {
            return random.below(70);
        }
        let Some((fraction, bias)) = self.fraction_and_bias() else {
            let shift = random.below(2) * random.below(self.bits.into());
            return (random.bits() as i64 >> (64 - u64::from(self.bits) + shift)) as u64 & self.mask();
        };
        let exponent = match random.below(8) {
            0 => random.below(2 * bias + 2),
            1 => random.below(4),
            2 | 3 => (bias + random.below(96)).saturating_sub(28).min(2 * bias),
            _ => bias - 4 + random.below(10),
        };
        let cleared = random.below(2) * random.below(fraction.into());
        (random.below(2) * self.sign()) | exponent << fraction | random.below(1 << fraction) >> cleared << cleared
    }

    /// A register whose first element is `edge`, or random.
    pub fn register(self, edge: Option<u64>, random: &mut Random) -> u64 {
        let low = edge.unwrap_or_else(|| self.random_element(random));
        if self.elements == 1 { low } else { self.random_element(random) << self.bits | low }
    }
}

/// Each pair of edges of the first two operands, with any edge of the others; then random values.
pub fn operands(kinds: &[Kind], count: usize, random: &mut Random) -> Vec<Vec<u64>> {
    let edges: Vec<_> = kinds.iter().map(|kind| kind.edges()).collect();
    let pairs: usize = edges.iter().take(2).map(Vec::len).product();
    let mut operand = |case: usize, at: usize| {
        let edge = (case < pairs).then(|| match at {
            0 => edges[0][case % edges[0].len()],
            1 => edges[1][case / edges[0].len()],
            _ => random.pick(&edges[at]),
        });
        kinds[at].register(edge, random)
    };
    (0..count).map(|case| (0..kinds.len()).map(|at| operand(case, at)).collect()).collect()
}
