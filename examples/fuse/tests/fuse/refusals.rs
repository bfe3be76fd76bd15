//! Each error points at its cause.

use fuse::Fused;
use mgpu::Element::*;

use crate::array;

/// In each case, `$` stands before the character that the caret should be under.
fn check(cases: &[(&str, &str)]) {
    let arrays = [("x", array(F32, &[4, 6])), ("h", array(F16, &[5])), ("n", array(I8, &[6]))];
    for (marked, message) in cases {
        let text = marked.replace('$', "");
        let error = Fused::compile(&text, &arrays).err().unwrap_or_else(|| panic!("{text} is accepted"));
        assert!(error.at == marked.find('$') && error.message.contains(message), "{}", error.render(&text));
    }
}

#[test]
fn syntax() {
    check(&[
        ("$", "found the end"),
        ("x + $* x", "expected a name, a number or `(`, found `*`"),
        ("sum(x$", "expected `,` or `)`"),
        ("x $// 2", "expected an operator or the end, found `//`"),
        ("x $× 2", "no meaning"),
        ("x.$shape", "expected `T`"),
        ("x + $99999999999999999999", "neither an int64 nor a float"),
        ("0 < x $< 1", "do not chain"),
        ("x[:$n]", "expected an integer"),
        (&format!("{}$(x", "(".repeat(200)), "more than 200 tokens"),
        (&format!("{}x$", "(".repeat(199)), "expected `,` or `)`"),
    ]);
}

#[test]
fn names_and_shapes() {
    check(&[
        ("x + $y", "no array `y`"),
        ("$median(x)", "no function `median`"),
        ("$maximum(x)", "lacks an operand"),
        ("sum(x, dim=$1)", "the parameters are a, axis, keepdims"),
        ("sum(x[:, 1:] $* n)", "the shapes [4, 5] and [6] do not broadcast"),
        ("sum(x, axis=$2)", "axis 2 is out of bounds for rank 2"),
        ("sum(x, (1, $-1))", "axis 1 is named twice"),
        ("$max(x[4:], 0)", "no elements"),
        ("$transpose(x, (1,))", "1 of 2 axes"),
        ("x[0, $-7]", "index -7 is out of bounds for an extent of 6"),
        ("x$[0, 0, 0]", "too many"),
        ("x[..., $...]", "only one"),
        ("x[$::0]", "step cannot be 0"),
        ("n + $200", "200 does not fit int8"),
    ]);
}

#[test]
fn those_of_mgpu() {
    check(&[
        ("sum(x $& x) + 1", "`&` does not apply to"),
        ("x$[None, None, None, None, None, None, None]", "up to 8"),
        ("h * $1e9 + 1", "does not fit `f16`"),
        (&format!("{}$~x", "-".repeat(198)), "does not apply to"),
    ]);
}
