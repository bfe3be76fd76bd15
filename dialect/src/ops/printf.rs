//! The format of `gpu.printf`.

use crate::{Element, ir::Op};

/// The format of a `gpu.printf`, in which each integer conversion has the length of its argument, or what is wrong with it.
pub fn printf_format(op: Op<'_>) -> Result<String, String> {
    let format = op.attribute("format").and_then(|format| format.as_string()).unwrap_or_default();
    let mut rest = format.split('\0').next().unwrap_or_default();
    let (mut text, mut arguments) = (String::new(), op.operands().into_iter().map(|value| value.element()));
    let mut take = |what: &str, is_float: bool| match arguments.next() {
        Some(element) if element.is_float() == is_float => Ok(element),
        Some(element) => Err(format!("`{what}` cannot print {element}")),
        None => Err(format!("there is no argument for `{what}`")),
    };
    while let Some(start) = rest.find('%') {
        text += &rest[..start];
        rest = &rest[start..];
        let end_of =
            |from: usize, skipped: &str| rest.len() - rest[from..].trim_start_matches(|c| skipped.contains(c)).len();
        let options = end_of(1, "-+ #0123456789.*");
        let length = end_of(options, "hlzjt");
        let conversion = rest[length..].chars().next().ok_or_else(|| format!("it ends within `{rest}`"))?;
        let whole = &rest[..length + conversion.len_utf8()];
        for _ in whole.matches('*') {
            if take(whole, false)?.bits() > 32 {
                return Err(format!("the `*` of `{whole}` takes an {}", Element::I32));
            }
        }
        let length = match conversion {
            '%' if whole == "%%" => "",
            'd' | 'i' | 'u' | 'o' | 'x' | 'X' => match take(whole, false)?.bits() {
                64 => "ll",
                _ => rest[options..length].trim_matches(|c| c != 'h'),
            },
            'c' if take(whole, false)?.bits() <= 32 => "",
            'f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'a' | 'A' => take(whole, true).map(|_| "")?,
            _ => return Err(format!("`{whole}` is no conversion of its argument")),
        };
        text += &format!("{}{length}{conversion}", &rest[..options]);
        rest = &rest[whole.len()..];
    }
    Ok(text + rest)
}
