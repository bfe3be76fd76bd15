//! Finds text on which MLIR would overflow its stack, exhaust the memory or never end.

use rustc_hash::FxHashMap;

/// MLIR's parser recurses once for each open bracket, and for each operator of an affine expression.
const MAX_NESTING: usize = 256;
/// A location nests two deep for each call that led to it.
const MAX_NESTING_THROUGH_ALIASES: usize = 4096;
/// What other aliases may add to the text of one. With `#b = [#a, #a]`, each line doubles it.
const MAX_ALIAS_BYTES: usize = 16 << 20;
/// What all uses of aliases may add to the module, leaving aside locations, which are printed as aliases again.
const MAX_EXPANDED_BYTES: usize = 1 << 30;
/// Numbers and shapes take quadratic time to read.
const MAX_WORD: usize = 1024;

/// A position in the text, and what is wrong there.
pub type Objection = (usize, String);

/// The first thing past a limit, outside strings and comments.
pub fn screen(text: &[u8]) -> Result<(), Objection> {
    // Stands for any operator within parentheses, and stays open up to the next comma.
    const OPERATOR: u8 = b'+';
    let (mut open, mut aliases) = (Vec::new(), Aliases::default());
    let (mut position, mut word_end) = (0, 0);
    let (mut lists_elements, mut vast_vector) = (false, None);
    while let Some(&byte) = text.get(position) {
        let (start, rest) = (position, &text[position..]);
        if position >= word_end && (is_in_word(byte) || SIGILS.contains(&byte)) {
            let word = first_word(rest);
            word_end = position + word.len();
            let checked = check_word(word, &text[word_end..]);
            let checked = checked.and_then(|()| aliases.meet(word, &text[word_end..], open.len()));
            checked.map_err(|problem| (position, problem))?;
            lists_elements |= word == b"vector.to_elements" || word == b"vector.from_elements";
            if word == b"vector" && vast_vector.is_none() && is_vast(&text[word_end..]) {
                vast_vector = Some(position);
            }
        }
        match byte {
            b'/' if rest.starts_with(b"//") => {
                position += rest.iter().position(|&b| b == b'\n' || b == b'\r').unwrap_or(rest.len());
            }
            b'"' => {
                position += 1;
                while let Some(&byte) = text.get(position).filter(|&&b| b != b'"' && b != b'\n') {
                    position += if byte == b'\\' { 2 } else { 1 };
                }
                if open.is_empty() && text.get(position + 1) == Some(&b'(') {
                    aliases.end_definition();
                }
            }
            b'(' | b'[' | b'{' | b'<' => open.push(byte),
            // Neither an arrow nor the comparison of an integer set closes anything.
            b'>' if open.last() == Some(&b'<') && text[position - 1] != b'-' => drop(open.pop()),
            b')' | b']' | b'}' => while matches!(open.pop(), Some(b'<' | OPERATOR)) {},
            b',' => while open.pop_if(|last| *last == OPERATOR).is_some() {},
            _ if matches!(open.last(), Some(&(b'(' | OPERATOR))) && is_operator(rest) => open.push(OPERATOR),
            _ => {}
        }
        if open.len() > MAX_NESTING {
            return Err((position, format!("brackets or expressions nest more than {MAX_NESTING} deep")));
        }
        position += 1;
        if let Some((_, alias)) = &mut aliases.defining {
            alias.own_bytes += position - start;
            alias.depth = alias.depth.max(open.len());
        }
    }
    // MLIR parses those two ops by listing a type for each element. Any other use is for the verifier to refuse.
    let vast_vector = vast_vector.filter(|_| lists_elements);
    vast_vector.map_or(Ok(()), |position| Err((position, "this vector is too large for the registers".into())))
}

/// Whether the shape that follows `vector` has over a million elements.
fn is_vast(rest: &[u8]) -> bool {
    let shape = without_comments(rest).strip_prefix(b"<").unwrap_or_default();
    let length = shape.iter().take(MAX_WORD).take_while(|b| b.is_ascii_digit() || b"x[] \t\r\n".contains(b)).count();
    let extents = shape[..length].split(|b| !b.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let number = |digits: &[u8]| digits.iter().fold(0.0, |number, digit| 10.0 * number + f64::from(digit - b'0'));
    extents.map(number).product::<f64>() > 1e6
}

const SIGILS: &[u8] = b"#!%@^";

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$.".contains(&byte)
}

fn first_word(text: &[u8]) -> &[u8] {
    let takes_dashes = SIGILS.contains(&text[0]);
    let length = text[1..].iter().take_while(|&&b| is_in_word(b) || takes_dashes && b == b'-').count();
    &text[..=length]
}

fn is_operator(text: &[u8]) -> bool {
    ["+", "-", "*", "mod", "floordiv", "ceildiv"].iter().any(|operator| text.starts_with(operator.as_bytes()))
}

fn check_word(word: &[u8], rest: &[u8]) -> Result<(), String> {
    // For `%a#N` and `%a:N`, MLIR makes room for N values before it looks further.
    let count = match word {
        [b'#', digits @ ..] => Some(digits),
        [b'%', ..] => without_comments(rest).strip_prefix(b":").map(without_comments),
        _ => None,
    };
    if count.is_some_and(|digits| digits.iter().take_while(|b| b.is_ascii_digit()).count() > 6) {
        return Err("no op has a million results".into());
    }
    if SIGILS.contains(&word[0]) {
        return Ok(());
    }
    if word.len() > MAX_WORD {
        return Err(format!("a number, shape or keyword is longer than {MAX_WORD} characters"));
    }
    // Each element of a `dense<...>` of `i16777215` takes 2 MiB.
    let last = word.rsplit(|&b| b == b'x').next().unwrap_or(word);
    match last.strip_prefix(b"s").or(last.strip_prefix(b"u")).unwrap_or(last) {
        [b'i', bits @ ..] if bits.len() > 3 && bits.iter().all(u8::is_ascii_digit) && !word.contains(&b'.') => {
            Err(format!("unsupported type `{}`: integers have at most 64 bits", last.escape_ascii()))
        }
        _ => Ok(()),
    }
}

/// An alias, as if those within it were written out.
#[derive(Clone, Copy, Default)]
struct Alias {
    own_bytes: usize,
    added_bytes: usize,
    depth: usize,
    is_location: bool,
    is_index: bool,
}

#[derive(Default)]
struct Aliases<'t> {
    defined: FxHashMap<&'t [u8], Alias>,
    defining: Option<(&'t [u8], Alias)>,
    expanded_bytes: usize,
}

impl<'t> Aliases<'t> {
    fn end_definition(&mut self) {
        self.defined.extend(self.defining.take());
    }

    fn is_index(&self, word: &[u8]) -> bool {
        word == b"index" || self.defined.get(word).is_some_and(|alias| alias.is_index)
    }

    /// `word` comes before `rest`, within `depth` brackets.
    fn meet(&mut self, word: &'t [u8], rest: &[u8], depth: usize) -> Result<(), String> {
        // MLIR's parser asks the elements for their width, which `index` lacks.
        if word == b"array"
            && let Some(inner @ [_, ..]) = without_comments(rest).strip_prefix(b"<").map(without_comments)
            && self.is_index(first_word(inner))
        {
            return Err("an `array<...>` cannot hold `index`; use `i64` or `i32`".into());
        }
        if depth == 0
            && self.is_index(word)
            && let Some((_, alias)) = &mut self.defining
        {
            alias.is_index = true;
        }
        if !matches!(word[0], b'#' | b'!') {
            let starts_an_op = word == b"module" || word[0].is_ascii_alphabetic() && word.contains(&b'.');
            match &mut self.defining {
                Some(_) if depth == 0 && starts_an_op => self.end_definition(),
                Some((_, alias)) if depth == 0 => alias.is_location |= word == b"loc",
                _ => {}
            }
            return Ok(());
        }
        if depth == 0 && without_comments(rest).starts_with(b"=") {
            self.end_definition();
            self.defining = Some((word, Alias::default()));
            return Ok(());
        }
        let Some(used) = self.defined.get(word) else { return Ok(()) };
        let bytes = used.own_bytes + used.added_bytes;
        let Some((name, alias)) = &mut self.defining else {
            self.expanded_bytes += if used.is_location { 0 } else { bytes };
            return match self.expanded_bytes > MAX_EXPANDED_BYTES {
                true => Err(format!("with its aliases written out, the input passes {} GiB", MAX_EXPANDED_BYTES >> 30)),
                false => Ok(()),
            };
        };
        (alias.added_bytes, alias.depth) = (alias.added_bytes + bytes, alias.depth.max(depth + used.depth));
        let name = name.escape_ascii();
        if alias.added_bytes > MAX_ALIAS_BYTES {
            Err(format!("with the aliases within it written out, `{name}` passes {} MiB", MAX_ALIAS_BYTES >> 20))
        } else if alias.depth > MAX_NESTING_THROUGH_ALIASES {
            Err(format!("through other aliases, `{name}` nests more than {MAX_NESTING_THROUGH_ALIASES} deep"))
        } else {
            Ok(())
        }
    }
}

/// From the next token on.
fn without_comments(mut text: &[u8]) -> &[u8] {
    while let Some(comment) = text.trim_ascii_start().strip_prefix(b"//") {
        text = &comment[comment.iter().position(|&b| b == b'\n' || b == b'\r').unwrap_or(comment.len())..];
    }
    text.trim_ascii_start()
}
