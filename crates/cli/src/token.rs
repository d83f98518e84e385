//! The secret that tells a person from an agent while `serve` runs. It is never stored.

use std::{fmt, sync::Arc};

use anyhow::{Result, ensure};
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::served::{self, TOKEN_VARIABLE};

#[derive(Clone)]
pub(crate) struct Token(Arc<str>);

impl Token {
    /// The one in the environment, else a new one.
    pub(crate) fn choose() -> Result<Self> {
        let token = served::token().unwrap_or_else(|| Uuid::new_v4().simple().to_string());
        let fits_a_url = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        ensure!(
            (16..=256).contains(&token.len()) && token.bytes().all(fits_a_url),
            "{TOKEN_VARIABLE} must be 16 to 256 letters, digits, `-` or `_`"
        );
        Ok(Self(token.into()))
    }

    pub(crate) fn admits(&self, shown: &str) -> bool {
        self.0.as_bytes().ct_eq(shown.as_bytes()).into()
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
