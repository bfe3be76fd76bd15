//! `--verify-diagnostics`: comments such as `// expected-error @+1 {{text}}`.

use std::sync::LazyLock;

use mgpu_dialect::{Diagnostic, Severity, Source, SourceLocation};
use regex_lite::{Captures, Regex, escape};

static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
    let head = r"expected-(?<severity>error|warning|remark|note)(?<re>-re)?";
    Regex::new(&[head, r" *(?:@(?<place>[+-]\d+|above|below|unknown))? *\{\{(?<text>.*)\}\}\s*$"].concat())
        .expect("a valid pattern")
});

struct Expectation {
    severity: Severity,
    /// `None` for a diagnostic that points at no line of this file.
    line: Option<i64>,
    text: String,
    pattern: Regex,
    written_at: SourceLocation,
    met: bool,
}

/// An error for each diagnostic that was not expected, and for each expectation that was not met.
pub fn mismatches(source: &Source, said: &[Diagnostic], with_remarks: bool) -> Vec<Diagnostic> {
    let mut expected = match read(source) {
        Ok(expected) => expected,
        Err(error) => return vec![error],
    };
    expected.retain(|expectation| with_remarks || expectation.severity != Severity::Remark);
    let mut wrong = Vec::new();
    for diagnostic in said.iter().flat_map(|diagnostic| [diagnostic].into_iter().chain(&diagnostic.notes)) {
        let Diagnostic { severity, location, .. } = diagnostic;
        let line = (location.file == source.name() && location.line > 0).then_some(i64::from(location.line));
        let text = match &diagnostic.help {
            Some(help) => format!("{}; {help}", diagnostic.message),
            None => diagnostic.message.clone(),
        };
        let mut foreseen = *severity == Severity::Note;
        for expectation in expected.iter_mut().filter(|e| (e.severity, e.line) == (*severity, line)) {
            let matches = expectation.pattern.is_match(&text);
            expectation.met |= matches;
            foreseen |= matches;
        }
        if !foreseen {
            wrong.push(Diagnostic::new(Severity::Error, location.clone(), format!("unexpected {severity}: {text}")));
        }
    }
    wrong.extend(expected.into_iter().filter(|expectation| !expectation.met).map(|unmet| {
        let message = format!("expected {} \"{}\" was not produced", unmet.severity, unmet.text);
        Diagnostic::new(Severity::Error, unmet.written_at, message)
    }));
    wrong
}

fn read(source: &Source) -> Result<Vec<Expectation>, Diagnostic> {
    let text = String::from_utf8_lossy(source.bytes());
    let directives: Vec<_> = text.lines().map(|line| DIRECTIVE.captures(line)).collect();
    let expectation = |index: usize, directive: &Captures<'_>| {
        let column = directive.get(0).map_or(0, |whole| whole.start()) as u32 + 1;
        let written_at = SourceLocation { file: source.name().into(), line: index as u32 + 1, column };
        let pattern = Regex::new(&pattern(&directive["text"], directive.name("re").is_some())).map_err(|error| {
            Diagnostic::new(Severity::Error, written_at.clone(), format!("invalid regular expression: {error}"))
        })?;
        let plain = |&other: &usize| directives[other].is_none();
        let target = match directive.name("place").map(|place| place.as_str()) {
            None => Some(index as i64),
            Some("unknown") => None,
            Some("above") => Some((0..index).rfind(plain).map_or(-1, |above| above as i64)),
            Some("below") => Some((index..directives.len()).find(plain).map_or(-1, |below| below as i64)),
            Some(distance) => Some(distance.parse::<i32>().map_or(-1, |distance| index as i64 + i64::from(distance))),
        };
        let severity = match &directive["severity"] {
            "error" => Severity::Error,
            "warning" => Severity::Warning,
            "remark" => Severity::Remark,
            _ => Severity::Note,
        };
        let (line, text) = (target.map(|index| index + 1), directive["text"].into());
        Ok(Expectation { severity, line, text, pattern, written_at, met: false })
    };
    directives.iter().enumerate().filter_map(|(index, found)| Some(expectation(index, found.as_ref()?))).collect()
}

/// The text is literal, but for the parts in `{{...}}` where it `has_patterns`.
fn pattern(mut text: &str, has_patterns: bool) -> String {
    let mut pattern = String::new();
    while has_patterns
        && let Some((literal, rest)) = text.split_once("{{")
        && let Some((inner, after)) = rest.split_once("}}")
    {
        pattern += &format!("{}(?:{inner})", escape(literal));
        text = after;
    }
    pattern + &escape(text)
}
