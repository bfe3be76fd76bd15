use mgpu_artifact::Element::*;
use mgpu_artifact::{Element, Scalar};

fn round(element: Element, value: f64) -> u64 {
    Scalar::from_float(element, value).unwrap().bits()
}

#[test]
fn sixteen_bit_floats_agree_with_half() {
    for bits in 0..=u16::MAX {
        for (element, want) in
            [(F16, half::f16::from_bits(bits).to_f64()), (BF16, half::bf16::from_bits(bits).to_f64())]
        {
            let got = Scalar::from_bits(element, bits.into()).to_f64();
            assert!(got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(), "{element} {bits:#x}");
        }
    }
}

#[test]
fn narrow_floats_round_once_to_nearest_even() {
    for (element, largest) in [(F8E4M3, 0x7e), (F8E5M2, 0x7b), (F16, 0x7bff), (BF16, 0x7f7f)] {
        for code in 0..largest {
            let [low, high] = [code, code + 1].map(|bits| Scalar::from_bits(element, bits).to_f64());
            let middle = low.midpoint(high);
            let rounded = [low, middle.next_down(), middle, middle.next_up()].map(|value| round(element, value));
            assert_eq!(rounded, [code, code, code + code % 2, code + 1], "{element}");
        }
    }
}

#[test]
fn text_is_read_by_type() {
    let good = [
        (I1, "True", 1),
        (I4, "-8", 8),
        (I8, "255", 255),
        (I8, "-128", 128),
        (I64, "18446744073709551615", u64::MAX),
        (Index, "-1", u64::MAX),
        (F8E4M3, "464", 0x7e),
        (F8E4M3, "465", 0x7f),
        (F8E4M3, "0.001953125", 1),
        (F8E5M2, "-1e300", 0xfc),
        (F16, "65520", 0x7c00),
        (BF16, "nan", 0x7fc0),
        (F32, "-inf", 0xff80_0000),
        (F64, "-0", 1 << 63),
    ];
    for (element, text, bits) in good {
        assert_eq!(Scalar::parse(element, text).map(Scalar::bits), Ok(bits), "{text} as {element}");
    }
    for (element, text) in
        [(I8, "256"), (I8, "-129"), (I1, "2"), (Index, "9223372036854775808"), (I32, "1.5"), (F32, "")]
    {
        assert!(Scalar::parse(element, text).unwrap_err().to_string().contains(element.name()));
    }
}
