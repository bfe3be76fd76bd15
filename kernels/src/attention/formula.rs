//! Masks and biases as functions of position. They are text in the manner of C, so every interface can pass them, and
//! every cache can compare them.

use std::iter::Peekable;

use mgpu::Element::{self, F32, I1, I32, Index};
use mgpu::builder::*;

use crate::Error;
use crate::error::require;
use crate::view::View;

/// It also bounds the depth of the recursion.
const MOST_TOKENS: usize = 256;
/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 5] = [&["||"], &["&&"], COMPARISONS, &["+", "-"], &["*", "/", "%"]];
const COMPARISONS: &[&str] = &["<=", ">=", "==", "!=", "<", ">"];
const FUNCTIONS: [&str; 5] = ["abs", "float", "exp2", "log2", "sqrt"];
/// In the order of [`Formula::evaluate`].
const VARIABLES: [&str; 6] = ["batch", "head", "query", "key", "queries", "keys"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Formula {
    Integer(i32),
    /// Its bits.
    Float(u32),
    Variable(usize),
    Table(Vec<Formula>),
    /// A sign, a negation or a function.
    Unary(&'static str, Box<Formula>),
    Binary(&'static str, Box<[Formula; 2]>),
    Choice(Box<[Formula; 3]>),
}

fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let is_number = text.starts_with(|it: char| it.is_ascii_digit() || it == '.');
        let goes_on = |&(at, it): &(usize, char)| {
            it.is_alphanumeric() || "_.".contains(it) || is_number && "+-".contains(it) && text[..at].ends_with('e')
        };
        let word = text.char_indices().find(|it| !goes_on(it)).map_or(text.len(), |(at, _)| at);
        let operator = OPERATORS.concat().into_iter().find(|it| text.starts_with(it));
        let length = if word > 0 { word } else { operator.map_or(text.chars().next()?.len_utf8(), str::len) };
        let token;
        (token, text) = text.split_at(length);
        Some(token)
    })
}

struct Parser<'t>(Peekable<std::vec::IntoIter<&'t str>>);

impl Parser<'_> {
    fn take(&mut self, among: &[&'static str]) -> Option<&'static str> {
        let found = among.iter().copied().find(|it| self.0.peek() == Some(it))?;
        self.0.next().map(|_| found)
    }

    fn refuse<T>(&mut self, expected: &str) -> Result<T, String> {
        let found = self.0.peek().map_or("ends".to_owned(), |token| format!("has {token:?}"));
        Err(format!("{found} where {expected} should stand"))
    }

    /// A whole expression, and the token that ends it.
    fn until(&mut self, end: &'static str) -> Result<Formula, String> {
        let inner = self.choice()?;
        self.take(&[end]).map_or_else(|| self.refuse(&format!("`{end}`")), |_| Ok(inner))
    }

    fn choice(&mut self) -> Result<Formula, String> {
        let condition = self.binary(0)?;
        Ok(match self.take(&["?"]) {
            Some(_) => Formula::Choice(Box::new([condition, self.until(":")?, self.choice()?])),
            None => condition,
        })
    }

    fn binary(&mut self, level: usize) -> Result<Formula, String> {
        let Some(&operators) = OPERATORS.get(level) else { return self.operand() };
        let (mut left, mut is_first) = (self.binary(level + 1)?, true);
        while let Some(operator) = self.take(operators) {
            if operators == COMPARISONS && !std::mem::take(&mut is_first) {
                return Err("chains two comparisons; join them with `&&`".to_owned());
            }
            left = Formula::Binary(operator, Box::new([left, self.binary(level + 1)?]));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Formula, String> {
        if let Some(sign) = self.take(&["-", "!"]) {
            return Ok(Formula::Unary(sign, Box::new(self.operand()?)));
        }
        let function = self.take(&FUNCTIONS);
        if self.take(&["("]).is_some() {
            let inner = self.until(")")?;
            return Ok(function.into_iter().fold(inner, |inner, name| Formula::Unary(name, Box::new(inner))));
        } else if function.is_some() {
            return self.refuse("`(`");
        }
        if self.take(&["table"]).is_some() {
            let indices = std::iter::from_fn(|| self.take(&["["]).map(|_| self.until("]")));
            return indices.collect::<Result<_, _>>().map(Formula::Table);
        }
        let token = self.0.peek().copied().unwrap_or_default();
        let is_float = token.contains(['.', 'e']) || token == "inf";
        let float = token.parse::<f32>().ok().filter(|_| is_float).map(|it| Formula::Float(it.to_bits()));
        let variable = VARIABLES.iter().position(|&name| name == token).map(Formula::Variable);
        match variable.or(float).or(token.parse().ok().map(Formula::Integer)) {
            Some(leaf) => Ok((leaf, self.0.next()).0),
            None => self.refuse(&format!(
                "a number of 32 bits, `table`, a variable ({}) or a function ({})",
                VARIABLES.join(", "),
                FUNCTIONS.join(", ")
            )),
        }
    }
}

impl Formula {
    /// The value of the option `name`, which may read `table`.
    pub fn parse(name: &str, text: &str, table: Option<&View>) -> Result<Self, Error> {
        let tokens = Vec::from_iter(tokens(text).take(MOST_TOKENS + 1));
        require!(tokens.len() <= MOST_TOKENS, "`{name}` has more than {MOST_TOKENS} names, numbers and signs");
        let mut parser = Parser(tokens.into_iter().peekable());
        let formula = parser.choice().and_then(|formula| match parser.0.peek() {
            Some(_) => parser.refuse("an operator"),
            None => formula.is_float(table).map(|_| formula),
        });
        let formula = formula.map_err(|problem| Error::Refused(format!("`{name}` {problem}")))?;
        let reads_table = formula.holds(&|it| matches!(it, Self::Table(_)));
        require!(table.is_none() || reads_table, "`{name}` does not read the `table` that is passed for it");
        Ok(formula)
    }

    fn parts(&self) -> &[Self] {
        match self {
            Self::Integer(_) | Self::Float(_) | Self::Variable(_) => &[],
            Self::Table(indices) => indices,
            Self::Unary(_, operand) => std::slice::from_ref(operand),
            Self::Binary(_, operands) => &operands[..],
            Self::Choice(operands) => &operands[..],
        }
    }

    fn holds(&self, wanted: &impl Fn(&Self) -> bool) -> bool {
        wanted(self) || self.parts().iter().any(|part| part.holds(wanted))
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.holds(&|it| matches!(it, Self::Variable(number) if VARIABLES[*number] == variable))
    }

    /// Also checks the types.
    fn is_float(&self, table: Option<&View>) -> Result<bool, String> {
        let parts = self.parts().iter().map(|part| part.is_float(table)).collect::<Result<Vec<_>, _>>()?;
        let has_float = parts.contains(&true);
        match (self, table) {
            (Self::Table(_), None) => Err("reads `table`, but none is passed for it".to_owned()),
            (Self::Table(indices), Some(table)) if indices.len() != table.rank() || has_float => {
                Err(format!("must give `table` {} integer indices, as `{}` has dimensions", table.rank(), table.name))
            }
            (Self::Table(indices), _) if indices.iter().rev().skip(1).any(|it| it.uses("query") || it.uses("key")) => {
                Err("may use `query` and `key` only in the last index of `table`".to_owned())
            }
            (Self::Table(_), Some(table)) => Ok(table.element.is_float()),
            (Self::Binary("%", _), _) if has_float => Err("takes the remainder of a float".to_owned()),
            (Self::Unary("-" | "abs", _) | Self::Binary("+" | "-" | "*" | "/", _), _) => Ok(has_float),
            (Self::Choice(_), _) => Ok(parts[1] || parts[2]),
            (Self::Unary(function, _), _) => Ok(*function != "!"),
            (leaf, _) => Ok(matches!(leaf, Self::Float(_))),
        }
    }

    /// `variables` are `i32`, and broadcast against each other. The result holds `i1`, `i32` or `f32`.
    pub fn evaluate<'b>(&self, variables: &[Value<'b>; 6], table: Option<Ref<'b>>) -> Value<'b> {
        let b = variables[0].builder();
        let parts = Vec::from_iter(self.parts().iter().map(|part| part.evaluate(variables, table)));
        let common = |parts: &[Value<'b>]| if parts.iter().any(|it| it.element() == F32) { F32 } else { I32 };
        let (number, truth) = (|at: usize| to(parts[at], common(&parts)), |at: usize| to(parts[at], I1));
        match *self {
            Self::Integer(number) => b.constant(I32, i64::from(number)),
            Self::Float(bits) => b.constant(F32, f32::from_bits(bits)),
            Self::Variable(number) => variables[number],
            Self::Table(_) => look_up(table.expect("it has been checked"), &parts),
            Self::Unary("-", _) => -number(0),
            Self::Unary("!", _) => !truth(0),
            Self::Unary("abs", _) => number(0).abs(),
            Self::Unary("exp2", _) => to(parts[0], F32).exp2(),
            Self::Unary("log2", _) => b.approximate(|| to(parts[0], F32).log2()),
            Self::Unary("sqrt", _) => b.approximate(|| to(parts[0], F32).sqrt()),
            Self::Unary(..) => to(parts[0], F32),
            Self::Binary("&&", _) => truth(0) & truth(1),
            Self::Binary("||", _) => truth(0) | truth(1),
            Self::Binary(operator, _) => apply(operator, number(0), number(1)),
            Self::Choice(_) => truth(0).select(to(parts[1], common(&parts[1..])), to(parts[2], common(&parts[1..]))),
        }
    }
}

fn to(value: Value<'_>, element: Element) -> Value<'_> {
    if value.element() == element { value } else { value.cast(element) }
}

fn apply<'b>(operator: &str, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    if matches!(operator, "/" | "%") && y.element() == I32 {
        y.builder().assert(y.ne(0), "a formula divides an integer by zero");
    }
    match operator {
        "+" => x + y,
        "-" => x - y,
        "*" => x * y,
        // An exact division of floats would be a call, around which ptxas serialises every `wgmma`.
        "/" => x.builder().approximate(|| x / y),
        "%" => x % y,
        "<" => x.lt(y),
        "<=" => x.le(y),
        ">" => x.gt(y),
        ">=" => x.ge(y),
        "==" => x.eq(y),
        _ => x.ne(y),
    }
}

fn look_up<'b>(table: Ref<'b>, indices: &[Value<'b>]) -> Value<'b> {
    let shape = indices.last().map_or(Vec::new(), |last| last.shape());
    let indexer = |index: &Value<'b>| match index.shape()[..] {
        [] => at(index.cast(Index)),
        _ => gather(to(*index, I32).reshape(&[shape.iter().product()])),
    };
    let found = table.view(indices.iter().map(indexer)).load();
    let found = if shape.is_empty() { found } else { found.reshape(&shape) };
    let narrow = to(found, if found.element().is_float() { F32 } else { I32 });
    if found.element() == Element::I64 {
        table.builder().assert(narrow.cast(Element::I64).eq(found), "a formula reads an integer beyond 32 bits");
    }
    narrow
}
