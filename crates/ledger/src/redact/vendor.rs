//! Tokens that their issuer marks with a prefix.

use std::ops::Range;

/// A token of this length needs no digit or capital letter to differ from an identifier.
const OPAQUE_BYTES_MIN: usize = 48;

/// Case-sensitive prefixes, grouped by the minimum length of what follows them.
pub(super) const PREFIXES: &[(usize, &[&str])] = &[
    (8, &["sk-", "sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_", "ya29.", "pypi-AgE"]),
    (8, &["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "glrt-", "gldt-"]),
    (9, &["xox", "xapp-", "GOCSPX-", "AGE-SECRET-KEY-", "dckr_pat_", "tskey-", "lin_api_"]),
    (12, &["AKIA", "ASIA"]),
    (20, &["hvs.", "hvb.", "glsa_", "glc_", "sntry", "dop_v1_", "doo_v1_", "dp.pt.", "dp.st."]),
    (20, &["sq0atp-", "sq0csp-", "PMAK-", "NRAK-", "ATATT", "pscale_", "sb_secret_", "figd_"]),
    (30, &["AIza", "npm_", "hf_", "gsk_", "xai-", "pplx-", "r8_", "nvapi-", "SG.", "shpat_"]),
    (30, &["shpss_", "dapi", "sbp_", "ntn_", "rubygems_", "pul-", "nfp_", "lsv2_", "xkeysib-"]),
];

/// The token that begins with `prefix` at `start`, if there is one.
pub(super) fn match_at(
    text: &str,
    start: usize,
    prefix: &str,
    body_bytes_min: usize,
) -> Option<Range<usize>> {
    // `sk-` also ends `task-`, so a prefix has to begin a word. An escape sequence ends a word.
    match text.as_bytes()[..start] {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] | [.., b'0'..=b'9', b'm'] => {}
        [.., previous] if previous.is_ascii_alphanumeric() => return None,
        _ => {}
    }
    let rest = &text[start + prefix.len()..];
    let has_dots = prefix.ends_with('.');
    let is_token_byte = |byte: &u8| {
        byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-') || has_dots && *byte == b'.'
    };
    let body = &rest[..rest.bytes().take_while(is_token_byte).count()];
    // `npm_config_cache` and `sk-learn-pipeline` are identifiers.
    let is_opaque = |part: &str| {
        part.len() >= body_bytes_min / 2
            && part.bytes().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
            || part.len() >= body_bytes_min.clamp(10, 20)
    };
    let is_token = body.len() >= OPAQUE_BYTES_MIN
        || body.len() >= body_bytes_min && body.split(['_', '-']).any(is_opaque);
    is_token.then(|| start..start + prefix.len() + body.trim_end_matches('.').len())
}
