//! One pass over a text that finds literal cues, and runs only the matchers that they belong to.
//!
//! The lookup tables are built at compile time, so a short-lived process has no start-up cost.

use std::{iter, ops::Range};

use super::{assignment::AssignmentMatcher, name, patterns::PATTERNS, vendor};

/// The tables compare this many leading bytes of each cue.
const PREFIX_BYTES: usize = 3;
/// The bits of a mask. Cues whose indices differ by a multiple of this share a bit.
const BUCKET_COUNT: usize = u128::BITS as usize;

#[derive(Clone, Copy)]
enum Matcher {
    Assignment,
    /// The minimum length of the token after its prefix.
    Vendor(usize),
    /// An index into [`PATTERNS`].
    Pattern(usize),
}

struct CueTable {
    cues: [(&'static str, Matcher); 2 * BUCKET_COUNT],
    cue_count: usize,
    /// Bit `i` of `masks[offset][byte]` is set if cue `i` has `byte` at `offset`, in either case.
    masks: [[u128; 256]; PREFIX_BYTES],
}

impl CueTable {
    const fn add(&mut self, cue: &'static str, matcher: Matcher) {
        let bit = 1 << (self.cue_count % BUCKET_COUNT);
        let mut offset = 0;
        while offset < PREFIX_BYTES {
            let byte = cue.as_bytes()[offset];
            self.masks[offset][byte.to_ascii_lowercase() as usize] |= bit;
            self.masks[offset][byte.to_ascii_uppercase() as usize] |= bit;
            offset += 1;
        }
        self.cues[self.cue_count] = (cue, matcher);
        self.cue_count += 1;
    }

    const fn add_all(&mut self, mut cues: &[&'static str], matcher: Matcher) {
        while let [cue, rest @ ..] = cues {
            self.add(cue, matcher);
            cues = rest;
        }
    }
}

static TABLE: CueTable = {
    let mut table =
        CueTable { cues: [("", Matcher::Assignment); _], cue_count: 0, masks: [[0; _]; _] };
    table.add_all(name::CUES, Matcher::Assignment);
    let mut vendors = vendor::PREFIXES;
    while let [(body_bytes_min, prefixes), rest @ ..] = vendors {
        table.add_all(prefixes, Matcher::Vendor(*body_bytes_min));
        vendors = rest;
    }
    let mut index = 0;
    while index < PATTERNS.len() {
        table.add_all(PATTERNS[index].cues, Matcher::Pattern(index));
        index += 1;
    }
    table
};

/// The byte ranges of the secrets that have a known format or name. They may overlap.
pub(super) fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    let mut assignments = AssignmentMatcher::new(text);
    let mut vendor_end = 0;
    let mut has_run = [false; PATTERNS.len()];
    let [first_masks, second_masks, third_masks] = &TABLE.masks;
    for (start, &[first, second, third]) in text.as_bytes().array_windows().enumerate() {
        let mut candidates = first_masks[usize::from(first)]
            & second_masks[usize::from(second)]
            & third_masks[usize::from(third)];
        if candidates == 0 {
            continue;
        }
        let buckets = iter::from_fn(|| {
            let bucket = (candidates != 0).then(|| candidates.trailing_zeros() as usize)?;
            candidates &= candidates - 1;
            Some(bucket)
        });
        let cues = &TABLE.cues[..TABLE.cue_count];
        for &(cue, matcher) in buckets.flat_map(|it| cues[it..].iter().step_by(BUCKET_COUNT)) {
            let found = text.get(start..start + cue.len()).unwrap_or_default();
            match matcher {
                _ if !found.eq_ignore_ascii_case(cue) => {}
                Matcher::Assignment => secrets.extend(assignments.match_at(start)),
                Matcher::Vendor(body_bytes_min) if found == cue && start >= vendor_end => {
                    if let Some(token) = vendor::match_at(text, start, cue, body_bytes_min) {
                        vendor_end = token.end;
                        secrets.push(token);
                    }
                }
                Matcher::Pattern(index) if !has_run[index] => {
                    has_run[index] = true;
                    PATTERNS[index].find_all(text, &mut secrets);
                }
                Matcher::Vendor(_) | Matcher::Pattern(_) => {}
            }
        }
    }
    secrets
}
