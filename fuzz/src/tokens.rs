//! Changes any text by whole numbers, words and lines.

use fastrand::Rng;

const EDGES: &str = "-1 -2 -128 255 256 257 1024 4096 65535 65536 2147483647 2147483648 -2147483648 4294967295 \
    4294967296 1099511627776 4611686018427387904 9223372036854775807 -9223372036854775807 -9223372036854775808 \
    18446744073709551615";
const SIZES: &str = "0 1 1 2 2 3 4 5 7 8 9 12 15 16 17 24 31 32 33 40 48 63 64 65 96 127 128 129 192 200 256 384 512";

/// Lists of words, parted by spaces, that can stand for each other.
pub type Families<'a> = &'a [&'a str];

/// The body of a `fuzz_mutator!` that makes up to three `change`s, and sometimes leaves it to libFuzzer's `bytes`.
pub fn mutate(
    (data, size, max_size): (&mut [u8], usize, usize),
    seed: u32,
    bytes: fn(&mut [u8], usize, usize) -> usize,
    change: impl Fn(&str, &mut Rng) -> Option<String>,
) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    let mut text = match std::str::from_utf8(&data[..size]) {
        Ok(text) if rng.u8(..16) > 0 => text.to_owned(),
        _ => return bytes(data, size, max_size),
    };
    for _ in 0..[1, 1, 1, 1, 2, 3][rng.usize(..6)] {
        let changed = (0..16).find_map(|_| change(&text, &mut rng).filter(|changed| *changed != text));
        text = changed.unwrap_or(text);
    }
    let size = text.len().min(max_size);
    data[..size].copy_from_slice(&text.as_bytes()[..size]);
    size
}

/// Numbers, words and single other characters. The `x` after an extent stands alone, so `8x4xf32` has five tokens.
pub fn split(mut text: &str) -> Vec<&str> {
    let mut tokens: Vec<&str> = Vec::new();
    while let Some(first) = text.chars().next() {
        let end_of = |within: fn(char) -> bool| text[1..].find(|c| !within(c)).map_or(text.len(), |end| end + 1);
        let length = match first {
            'x' if tokens.last().is_some_and(|&last| last == "?" || is_number(last)) => 1,
            '0'..='9' | '-' => end_of(|c| c.is_ascii_digit()),
            'a'..='z' | 'A'..='Z' | '%' | '$' | '_' => end_of(|c| c.is_ascii_alphanumeric() || c == '_'),
            _ => first.len_utf8(),
        };
        tokens.push(&text[..length]);
        text = &text[length..];
    }
    tokens
}

fn is_number(token: &str) -> bool {
    token.ends_with(|c: char| c.is_ascii_digit()) && token.starts_with(|c: char| c.is_ascii_digit() || c == '-')
}

/// One of `words`, which spaces part.
pub fn word<'w>(words: &'w str, rng: &mut Rng) -> &'w str {
    rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap_or_default()
}

/// Mostly a plausible size, and otherwise the edge of some integer type.
pub fn number(rng: &mut Rng) -> &'static str {
    word(if rng.u8(..3) == 0 { EDGES } else { SIZES }, rng)
}

fn pick(tokens: &[&str], rng: &mut Rng, wanted: impl Fn(&str) -> bool) -> Option<usize> {
    rng.choice((0..tokens.len()).filter(|&position| wanted(tokens[position])).collect::<Vec<_>>())
}

/// Replaces a token with one of its kind, or moves lines. A token that changes everywhere keeps types in agreement.
pub fn change(text: &str, families: Families<'_>, rng: &mut Rng) -> Option<String> {
    let mut tokens = split(text);
    let (position, new, everywhere) = match rng.u8(..12) {
        0..4 => (pick(&tokens, rng, is_number)?, number(rng), rng.bool()),
        4..8 => {
            let family = *rng.choice(families)?;
            let members: Vec<_> = family.split(' ').collect();
            (pick(&tokens, rng, |token| members.contains(&token))?, word(family, rng), rng.bool())
        }
        8 | 9 => {
            let position = pick(&tokens, rng, |token| token.len() > 1)?;
            let sigil = &tokens[position].as_bytes()[0];
            (position, tokens[pick(&tokens, rng, |token| token.as_bytes()[0] == *sigil)?], false)
        }
        _ => return change_lines(text, rng),
    };
    let old = std::mem::replace(&mut tokens[position], new);
    tokens.iter_mut().filter(|token| everywhere && **token == old).for_each(|token| *token = new);
    Some(tokens.concat())
}

fn change_lines(text: &str, rng: &mut Rng) -> Option<String> {
    // Text of one line, as JSON and attributes are, has its items moved instead.
    let mut lines: Vec<_> = text.split_inclusive(if text.trim_end().contains('\n') { '\n' } else { ',' }).collect();
    let (from, to) = (rng.choice(0..lines.len())?, rng.usize(..lines.len()));
    match rng.u8(..3) {
        0 => drop(lines.remove(from)),
        1 => lines.insert(to, lines[from]),
        _ => lines.swap(from, to),
    }
    Some(lines.concat())
}
