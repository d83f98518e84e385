//! Text as a terminal may be shown it.

use std::{borrow::Cow, fmt::Write};

/// Control characters, line breaks, and those that change or hide the direction of text.
fn is_unsafe(letter: char) -> bool {
    letter.is_control()
        || matches!(
            letter,
            '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}

/// Keeps text that others wrote from driving a terminal or reordering a line.
///
/// Control and bidi characters become `\uXXXX`, so compact JSON stays valid and keeps its meaning.
pub fn escape(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for letter in text.chars() {
        if is_unsafe(letter) {
            write!(safe, "\\u{:04x}", u32::from(letter)).expect("a string takes any text");
        } else {
            safe.push(letter);
        }
    }
    Cow::Owned(safe)
}
