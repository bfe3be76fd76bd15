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
        (F8E4M3, "nan", 0x7f),
        (F8E4M3, "0.001953125", 1),
        (F8E5M2, "-inf", 0xfc),
        (F16, "65519", 0x7bff),
        (F32, "3.4028235e38", 0x7f7f_ffff),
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

#[test]
fn a_number_beyond_a_float_type_is_refused() {
    for (element, text, largest) in [
        (F8E4M3, "465", "448.0"),
        (F8E4M3, "-inf", "448.0"),
        (F8E5M2, "-61440", "57344.0"),
        (F16, "65520", "65504.0"),
        (F16, "1e999", "65504.0"),
        (BF16, "3.4e38", "3.3895313892515355e38"),
        (F32, "3.5e38", "3.4028234663852886e38"),
        (F64, "-1e309", "1.7976931348623157e308"),
    ] {
        let said = Scalar::parse(element, text).unwrap_err().to_string();
        assert!(said.ends_with(&format!("does not fit {element}, whose largest value is {largest}")), "{said}");
    }
    assert!(Scalar::from_float(F32, 1e39).is_err() && Scalar::from_int(F16, 70_000).is_err());
    assert_eq!([F8E4M3, F16].map(|element| Scalar::rounded(element, 1e9).bits()), [0x7f, 0x7c00]);
}
