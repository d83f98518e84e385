//! Values that follow a secret's name, in shell, JSON, YAML, TOML, XML, URLs, source code, command
//! lines and prose.

use std::ops::Range;

use super::{
    name::{Name, Strength},
    value,
};

/// A longer unquoted value is secret whatever it looks like, so no text is scanned repeatedly.
const OPAQUE_BYTES_MIN: usize = 256;
/// A name this close to the end of a secret may have a value of its own after that end.
const OVERLAP_BYTES: usize = 64;

/// What connects a name to its value.
#[derive(Clone, Copy, PartialEq)]
enum Separator {
    /// `name=value`, `"name": value`, `<name>value`: only data has this form.
    Data,
    /// `name: value`, `name = value`: error messages and source code have this form too.
    Loose,
    /// `--name value`.
    Flag,
    /// `name value`, `name is value`.
    Prose,
}

struct Value<'t> {
    text: &'t str,
    start: usize,
    /// The offset after the value and its closing quote.
    outer_end: usize,
    is_quoted: bool,
}

/// Matches at increasing offsets of one text.
pub(super) struct AssignmentMatcher<'t> {
    text: &'t str,
    resume_offset: usize,
}

impl<'t> AssignmentMatcher<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        Self { text, resume_offset: 0 }
    }

    /// The secret that the identifier around `cue_offset` names, if any.
    pub(super) fn match_at(&mut self, cue_offset: usize) -> Option<Range<usize>> {
        if cue_offset < self.resume_offset {
            return None;
        }
        let identifier = find_identifier(self.text, cue_offset);
        self.resume_offset = identifier.end;
        let secret = match_identifier(self.text, identifier)?;
        self.resume_offset = self.resume_offset.max(secret.end.saturating_sub(OVERLAP_BYTES));
        Some(secret)
    }
}

fn is_identifier_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

fn find_identifier(text: &str, offset: usize) -> Range<usize> {
    let (before, after) = text.as_bytes().split_at(offset);
    let start = offset - before.iter().rev().take_while(|byte| is_identifier_byte(byte)).count();
    let is_escape = start < offset
        && before[..start].ends_with(b"\\")
        && matches!(before[start], b'n' | b'r' | b't');
    let end = offset + after.iter().take_while(|byte| is_identifier_byte(byte)).count();
    start + usize::from(is_escape)..end
}

fn match_identifier(text: &str, range: Range<usize>) -> Option<Range<usize>> {
    let (before, identifier, after) =
        (&text[..range.start], &text[range.clone()], &text[range.end..]);
    let (separator, rest) = parse_separator(before, identifier, after)?;
    let is_element = strip_start_tag(before, after).is_some();
    let value = parse_value(text, text.len() - rest.len(), before, is_element)?;
    // Most prose ends here, before the more expensive classification of the name.
    let is_assignment = || value.text.trim_end_matches('=').contains('=');
    if separator == Separator::Prose
        && !value.is_quoted
        && value.text.len() < OPAQUE_BYTES_MIN
        && (!value::is_mixed(value.text) || is_assignment())
    {
        return None;
    }
    let previous_word = before.strip_suffix(' ').unwrap_or_default();
    let previous_word = previous_word.rsplit(|it: char| !it.is_ascii_alphabetic()).next();
    let name = Name::parse(identifier, previous_word.unwrap_or_default())?;
    let is_opaque = !value.is_quoted && value.text.len() >= OPAQUE_BYTES_MIN;
    let mut end = value.start + value.text.len();
    if !is_opaque && !is_secret(&name, separator, before, &value) {
        end = match_config_line(text, &name, separator, before, &value)?;
    }
    let is_plain_assignment = after.trim_start_matches(' ').starts_with([':', '=']);
    Some(if is_plain_assignment {
        range.start + name.keyword_offset..end.max(value.outer_end)
    } else {
        value.start..end
    })
}

fn is_secret(name: &Name, separator: Separator, before: &str, value: &Value<'_>) -> bool {
    let text = value.text;
    if value::is_placeholder(text) {
        return false;
    }
    let is_literal = value.is_quoted || !value::is_expression(text);
    let is_single_word = !text.contains(char::is_whitespace);
    let is_number = text.len() >= 4 && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_query_parameter = before.ends_with(['?', '&']);
    match (name.strength, separator) {
        (Strength::Weak, Separator::Prose) => {
            // Hashes and UUIDs follow the word `key` in ordinary text, but have only one case.
            let has = |is_in_class: fn(&u8) -> bool| text.as_bytes().iter().any(is_in_class);
            let has_all_classes =
                [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase]
                    .into_iter()
                    .all(has);
            is_literal && is_single_word && has_all_classes && value::is_generated(text)
        }
        (Strength::Weak, Separator::Data) if is_query_parameter => text.len() >= 8,
        (Strength::Weak, _) => {
            let is_mixed = separator == Separator::Data && value::is_mixed(text);
            is_single_word && !value::is_expression(text) && (is_mixed || value::is_generated(text))
        }
        (_, Separator::Data | Separator::Flag) => true,
        (Strength::Password, Separator::Loose) if value.is_quoted || is_number => true,
        (_, Separator::Loose) => {
            let is_source_code = value.is_quoted && (name.is_compound || is_line_start(before));
            is_source_code || is_literal && is_single_word && value::is_mixed(text)
        }
        (Strength::Password, Separator::Prose) => {
            is_literal && is_single_word && (value.is_quoted || value::is_mixed(text))
        }
        (Strength::Strong, Separator::Prose) => {
            let is_mixed = name.is_compound && value::is_mixed(text);
            is_literal && is_single_word && (is_mixed || value::is_generated(text))
        }
    }
}

/// The end of a value that looks like prose, but is the rest of a YAML or INI line.
fn match_config_line(
    text: &str,
    name: &Name,
    separator: Separator,
    before: &str,
    value: &Value<'_>,
) -> Option<usize> {
    let is_candidate = separator == Separator::Loose
        && name.strength >= Strength::Strong
        && !["self.", "this.", "let ", "const ", "var "].iter().any(|code| before.ends_with(code))
        && !value.is_quoted
        && value.text.len() >= 4
        && !value::is_placeholder(value.text)
        && !value::is_expression(value.text);
    let rest = is_candidate.then(|| &text[value.outer_end..])?;
    let is_last =
        rest.is_empty() || ["\n", "\r", "\\n", " #"].iter().any(|it| rest.starts_with(it));
    let is_password = name.strength == Strength::Password;
    if is_last && (is_line_start(before) || is_password || name.is_compound) {
        return Some(value.outer_end);
    }
    let is_passphrase = is_password && is_line_start(before) && rest.starts_with(' ');
    is_passphrase.then(|| value.outer_end + rest.find(['\n', '\r', '\\']).unwrap_or(rest.len()))
}

/// Whether only indentation, a diff marker or a dotted prefix precedes a name on its line.
fn is_line_start(before: &str) -> bool {
    let mut rest = before;
    if rest.ends_with('.') {
        let window = rest.ceil_char_boundary(rest.len().saturating_sub(OVERLAP_BYTES));
        let is_prefix = |it: char| it.is_ascii_alphanumeric() || matches!(it, '.' | '_' | '-');
        rest = &rest[..window + rest[window..].trim_end_matches(is_prefix).len()];
    }
    let rest = rest.trim_end_matches([' ', '\t', '+', '-']);
    rest.is_empty() || rest.ends_with(['\n', '\r']) || rest.ends_with("\\n")
}

/// Skips spaces and terminal colour codes.
fn skip_spaces(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches([' ', '\t']);
        let parameters = text.strip_prefix("\x1b[");
        let rest =
            parameters.map(|it| it.trim_start_matches(|it: char| it.is_ascii_digit() || it == ';'));
        match rest.and_then(|rest| rest.strip_prefix('m')) {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}

/// Strips a quote, however many times JSON has escaped it.
fn strip_quote(text: &str) -> Option<&str> {
    text.trim_start_matches('\\').strip_prefix(['"', '\'', '`'])
}

fn strip_operator(text: &str) -> Option<&str> {
    let text = skip_spaces(text);
    let operators = ["===", "==", ":=", "=>", "->", "?=", "=", ":", "**:", "%3D"];
    let rest = operators.iter().find_map(|operator| text.strip_prefix(operator))?;
    (!text.starts_with("::")).then_some(rest)
}

/// The separator after `identifier`, and the text from its value on.
fn parse_separator<'t>(
    before: &str,
    identifier: &str,
    after: &'t str,
) -> Option<(Separator, &'t str)> {
    let is_flag = identifier.starts_with('-');
    let unquoted = strip_quote(after).map(|rest| rest.strip_prefix(']').unwrap_or(rest));
    if let Some(rest) = strip_operator(unquoted.unwrap_or(after)) {
        let value = skip_spaces(rest);
        let is_tight = unquoted.is_none() && !after.starts_with([' ', ':']);
        if is_tight && rest.starts_with([' ', '\t']) && !value::is_mixed(first_word(value)) {
            return None;
        }
        let is_data = is_tight || unquoted.is_some() && strip_quote(value).is_some();
        let separator = if is_data { Separator::Data } else { Separator::Loose };
        return Some((separator, skip_annotation(value)));
    }
    if let Some(content) = strip_start_tag(before, after) {
        return Some((Separator::Data, content.strip_prefix("<![CDATA[").unwrap_or(content)));
    }
    // `name: NAME` and `value: VALUE` in Kubernetes, and the same in JSON and XML attributes.
    let next = unquoted.unwrap_or(after).trim_start_matches([',', ' ', '\t', '\r', '\n', '+']);
    if let Some(rest) = strip_quote(next).unwrap_or(next).strip_prefix("value")
        && let Some(rest) = strip_operator(strip_quote(rest).unwrap_or(rest))
    {
        return Some((Separator::Data, skip_spaces(rest)));
    }
    // `["--name", "value"]`, `setenv("NAME", "value")` and `set_name("value")`.
    let argument = match unquoted {
        Some(rest) if is_flag || before.trim_end_matches(['"', '\'', '\\']).ends_with('(') => {
            rest.strip_prefix(',')
        }
        Some(_) => return None,
        None => after.strip_prefix('('),
    };
    if let Some(argument) = argument.map(skip_spaces) {
        let separator = if is_flag { Separator::Flag } else { Separator::Prose };
        return strip_quote(argument).map(|_| (separator, argument));
    }
    let rest = skip_spaces(after.strip_prefix([' ', '\t'])?);
    if is_flag {
        return (!rest.starts_with('-')).then_some((Separator::Flag, rest));
    }
    let verb =
        ["is: ", "is ", "was ", "to ", "set to ", "| "].iter().find_map(|it| rest.strip_prefix(it));
    Some((Separator::Prose, verb.unwrap_or(rest)))
}

/// The content of an XML element, if the name between `before` and `after` is its start tag's.
fn strip_start_tag<'t>(before: &str, after: &'t str) -> Option<&'t str> {
    let namespace = before.strip_suffix(':').map(|it| it.trim_end_matches(char::is_alphanumeric));
    if !namespace.unwrap_or(before).ends_with('<') || !after.starts_with(['>', ' ']) {
        return None;
    }
    let tag_end = after.bytes().take(OPAQUE_BYTES_MIN).position(|byte| byte == b'>')?;
    (!after[..tag_end].ends_with('/')).then(|| &after[tag_end + 1..])
}

fn first_word(text: &str) -> &str {
    let text = &text[..text.floor_char_boundary(OPAQUE_BYTES_MIN)];
    text.split(char::is_whitespace).next().unwrap_or_default()
}

/// Skips the type in `NAME: &str = "value"`, the header of a YAML block scalar, the prefix of a
/// string literal, or the bracket before a list's first string.
fn skip_annotation(text: &str) -> &str {
    let (word, rest) = text.split_at(first_word(text).len());
    if matches!(word, "|" | "|-" | ">" | ">-") && rest.starts_with(['\r', '\n']) {
        return rest.trim_start();
    }
    if let Some(string) =
        text.strip_prefix(['b', 'r', 'u', '[']).filter(|it| strip_quote(it).is_some())
    {
        return string;
    }
    let initializer = rest.strip_prefix(" = ").filter(|value| strip_quote(value).is_some());
    initializer.unwrap_or(text)
}

fn parse_value<'t>(
    text: &'t str,
    offset: usize,
    before_name: &str,
    is_element: bool,
) -> Option<Value<'t>> {
    let rest = &text[offset..];
    if is_element {
        let length = rest.find(['<', '\n']).filter(|end| rest[*end..].starts_with("</"))?;
        let outer_end = offset + length;
        return Some(Value { text: &rest[..length], start: offset, outer_end, is_quoted: true });
    }
    let inner = strip_quote(rest).unwrap_or(rest);
    let quote = &rest[..rest.len() - inner.len()];
    let start = offset + quote.len();
    if let Some(length) = find_closing_quote(inner, quote) {
        let outer_end = start + length + quote.len();
        return Some(Value { text: &inner[..length], start, outer_end, is_quoted: true });
    }
    if inner.starts_with(['{', '[']) {
        return None;
    }
    let is_query_parameter = before_name.ends_with(['?', '&']);
    let bytes = inner.as_bytes();
    let is_end = |&index: &usize| match bytes[index] {
        b'&' | b'#' => is_query_parameter,
        // An escaped line end stops a value too, or it would include the name of the next secret.
        b'\\' => matches!(bytes.get(index + 1), None | Some(b'n' | b'r' | b'"' | b'\'')),
        // Inside a word these belong to a password; before a space or a quote they are syntax.
        b',' | b';' | b'}' => {
            let next = &bytes[index + 1..];
            let word_bytes = next.iter().take_while(|byte| is_identifier_byte(byte)).count();
            word_bytes == 0 || matches!(next.get(word_bytes), Some(b'=' | b':'))
        }
        byte => byte.is_ascii_whitespace() || matches!(byte, b'"' | b'\'' | b'`'),
    };
    let length = (0..bytes.len()).find(is_end).unwrap_or(bytes.len());
    Some(Value { text: &inner[..length], start, outer_end: start + length, is_quoted: false })
}

fn find_closing_quote(inner: &str, quote: &str) -> Option<usize> {
    if quote.is_empty() {
        return None;
    }
    let bytes = inner.as_bytes();
    let mut index = 0;
    while index < bytes.len() && bytes[index] != b'\n' {
        if bytes[index..].starts_with(quote.as_bytes()) {
            return Some(index);
        }
        index += if bytes[index] == b'\\' && quote == "\"" { 2 } else { 1 };
    }
    None
}
